import pytest

from tracksense.audio.discovery import expand_directories, list_recordings

pytestmark = pytest.mark.filterwarnings("error")


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def test_each_skipped_recording_is_named_with_a_remedy(tmp_path):
    create_files(tmp_path, "a.WAV", "phone.M4A", "capture.raw", "monday/car 1/run.flac")
    with pytest.warns(UserWarning) as caught:
        assert list_recordings(tmp_path) == [tmp_path / "a.WAV"]
    raw, subdirectory, phone = (str(warning.message) for warning in caught)
    assert "capture.raw: skipped" in raw and "Raw Data" in raw
    assert (
        "monday: skipped car 1/run.flac" in subdirectory
        and f"move the recordings to {tmp_path}" in subdirectory
    )
    assert "phone.M4A: skipped" in phone and "ffmpeg -i" in phone


def test_large_subdirectory_gives_one_short_warning(tmp_path):
    create_files(tmp_path, *(f"old.wav/{index:02d}.wav" for index in range(50)))
    with pytest.warns(UserWarning, match=r"skipped 00.wav, 01.wav, 02.wav, \.\.\., because") as caught:
        assert list_recordings(tmp_path) == []
    assert len(caught) == 1


def test_other_files_and_converted_originals_give_no_warning(tmp_path):
    create_files(tmp_path, "a.wav", "A.m4a", "a.mp4", "a.txt", "._b.m4a", "plots/a.png", ".trash/c.wav")
    assert list_recordings(tmp_path) == [tmp_path / "a.wav"]


def test_subdirectory_that_is_also_an_argument_gives_no_warning(tmp_path):
    create_files(tmp_path, "a.wav", "monday/b.wav")
    assert expand_directories([tmp_path, tmp_path / "monday"]) == [
        tmp_path / "a.wav",
        tmp_path / "monday/b.wav",
    ]
