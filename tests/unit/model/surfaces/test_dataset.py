import numpy as np
import pytest
import soundfile

from tracksense.errors import UserError
from tracksense.limits import MAX_RUN_S
from tracksense_model.labels.errors import LabelError
from tracksense_model.surfaces.dataset import read_runs
from tracksense_model.surfaces.track_order import MAX_SURFACES

ORDER = ("before", "cobbles", "asphalt 1", "gravel", "after")
BOUNDARIES_S = (4, 8, 12, 16)
REGIONS = "0\t4\tbefore\n4\t8\tcobbles\n8\t12\tasphalt 1\n12\t16\tgravel\n16\t20\tafter\n"
TRACK_ONLY = "4\t8\tcobbles\n8\t12\tasphalt 1\n12\t16\tgravel\n"


def write_silence(path, duration_s=20):
    soundfile.write(path, np.zeros(duration_s * 10), 10, format="WAV")


@pytest.fixture
def write_runs(tmp_path):
    def write(*label_texts):
        for index, text in enumerate(label_texts):
            write_silence(tmp_path / f"run{index}.wav")
            (tmp_path / f"run{index}.txt").write_text(text)
        return tmp_path

    return write


def read_errors(directory, *surfaces):
    with pytest.raises(LabelError) as caught:
        read_runs(directory, surfaces)
    return [message.removeprefix(f"{directory}/") for message in caught.value.messages]


STYLES = {
    "regions": REGIONS,
    "track only": TRACK_ONLY,
    "road before only": "0\t4\tbefore\n" + TRACK_ONLY,
    "road labeled in part": "2\t4\tbefore\n" + TRACK_ONLY + "16\t18\tafter\n",
    "gaps and overlaps": "0.2\t3.9\tbefore\n4.1\t8.2\tcobbles\n7.8\t12\tasphalt 1\n"
    "12\t16\tgravel\n16\t20.3\tafter",
    "points": "4\t4\tcobbles\n8\t8\tasphalt 1\n12\t12\tgravel\n16\t16\tafter\n",
    "points at both ends": "0\tbefore\n4\tcobbles\n8\tasphalt 1\n12\tgravel\n16\tafter\n20\tend\n",
    "a dragged point": "4\t4\tcobbles\n8\t8.05\tasphalt 1\n12\t12\tgravel\n16\t16\tafter\n",
}


@pytest.mark.parametrize("text", STYLES.values(), ids=STYLES)
def test_all_label_styles_give_the_same_track(write_runs, text):
    for runs in (read_runs(write_runs(text)), read_runs(write_runs(text, REGIONS))):
        assert runs.surfaces == ORDER
        assert runs.labeled[0].boundaries_s == pytest.approx(BOUNDARIES_S)


def test_name_spellings_are_merged_by_majority(write_runs):
    other = REGIONS.replace("asphalt 1", " Asphalt_1").replace("gravel", "GRAVEL")
    assert read_runs(write_runs(other, REGIONS, REGIONS)).surfaces == ORDER


def test_names_may_repeat_and_the_road_may_have_any_name(write_runs):
    road = REGIONS.replace("before", "road").replace("after", "road").replace("gravel", "cobbles")
    late_start = road.replace("0\t4\troad", "2\t4\troad")
    runs = read_runs(write_runs(road, late_start, TRACK_ONLY.replace("gravel", "cobbles")))
    assert runs.surfaces == ("road", "cobbles", "asphalt 1", "cobbles", "road")
    assert {run.boundaries_s for run in runs.labeled} == {BOUNDARIES_S}


def test_unnamed_points_take_the_names_from_other_runs(write_runs):
    unnamed_points = "4\t4\t\n8\t8\t\n12\t12\t\n16\t16\t\n"
    assert read_runs(write_runs(unnamed_points)).surfaces == (
        "before",
        "surface_1",
        "surface_2",
        "surface_3",
        "after",
    )
    assert read_runs(write_runs(unnamed_points, unnamed_points, REGIONS)).surfaces == ORDER
    assert read_errors(write_runs(REGIONS, REGIONS, unnamed_points + "18\t18\t\n")) == [
        "run2.txt, line 1: found 6 surfaces, expected 5 as in run0.txt and 1 more"
    ]


def test_boundaries_carry_their_line_numbers(write_runs):
    runs = read_runs(write_runs(REGIONS, TRACK_ONLY))
    assert [run.lines for run in runs.labeled] == [(2, 3, 4, 5), (1, 2, 3, 3)]


def test_every_order_mismatch_is_reported_with_its_line(write_runs):
    typo = REGIONS.replace("gravel", "gravle")
    short = REGIONS.replace("8\tcobbles\n8\t12\tasphalt 1", "12\tcobbles")
    assert read_errors(write_runs(typo, REGIONS, REGIONS, short, "x\t1\ta\n1\t2\tb")) == [
        "run4.txt, line 1: 'x' is not a time; write seconds from the start, such as 12.5",
        "run0.txt, line 4: found 'gravle', expected 'gravel' as in run1.txt and 1 more",
        "run3.txt, line 3: 'asphalt 1' is missing, expected after 'cobbles' as in run1.txt and 1 more",
    ]


def test_order_of_the_model_overrides_the_majority(write_runs):
    summary, message = read_errors(
        write_runs(REGIONS, REGIONS), "before", "cobbles", "asphalt 1", "sand", "after"
    )
    assert summary.endswith("use the model of this track")
    assert message == "run0.txt, line 4: found 'gravel', expected 'sand' as in the model"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (REGIONS.replace("4\t8", "4\t6"), "line 3: 'asphalt 1' starts 2.0 s after the end of 'cobbles'"),
        (REGIONS.replace("4\t8", "4\t10"), "line 3: 'asphalt 1' starts 2.0 s before the end of 'cobbles'"),
        (REGIONS + "9\t9\tsqueak\n", "line 6: this label is a point, but the others are regions"),
        (REGIONS + "4\t8\tsetts\n", "line 6: 'setts' covers the same time as 'cobbles'"),
        (REGIONS.replace("16\t20", "16\t20000"), "line 5: 20000 s is after the end of the recording"),
        ("", "0 labels"),
        ("0\t20\tall\n", "the track has 1 surfaces; label 3 to"),
        ("".join(f"{i / 8}\tx{i}\n" for i in range(MAX_SURFACES + 1)), "101 labels"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_invalid_label_sequence_is_refused(write_runs, text, expected_message):
    assert expected_message in read_errors(write_runs(text))[0]


@pytest.mark.filterwarnings("error")  # background/ is not a skipped subdirectory
def test_file_name_variants_drafts_and_hidden_files(tmp_path):
    (tmp_path / "Background").mkdir()
    for name in ("A.WAV", "b.1.wav", "c.wav", "Background/hall.wav"):
        write_silence(tmp_path / name)
    (tmp_path / "a.txt.txt").write_text(REGIONS)
    (tmp_path / "b.1.csv").write_text("start,end,surface\n" + REGIONS.replace("\t", ","))
    (tmp_path / "c.draft.txt").write_text(REGIONS)
    (tmp_path / "README.txt").write_text("Recorded in May.\n")
    (tmp_path / "._c.wav").write_bytes(b"\0\5\26\7")
    runs = read_runs(tmp_path)
    assert [(run.audio.name, run.labels.name) for run in runs.labeled] == [
        ("A.WAV", "a.txt.txt"),
        ("b.1.wav", "b.1.csv"),
    ]
    assert runs.unlabeled == [tmp_path / "c.wav"]
    assert runs.background == [tmp_path / "Background/hall.wav"]


def test_order_is_empty_without_labels(tmp_path):
    write_silence(tmp_path / "a.wav")
    runs = read_runs(tmp_path)
    assert (runs.surfaces, runs.labeled, runs.unlabeled) == ((), [], [tmp_path / "a.wav"])


def test_errors_of_all_files_are_reported(write_runs):
    runs = write_runs(REGIONS)
    (runs / "run0.csv").write_text(REGIONS)
    (runs / "Label Track.txt").write_text(REGIONS)
    (runs / "empty.wav").touch()
    write_silence(runs / "shift.wav", MAX_RUN_S + 1)
    expected_messages = [
        "no recording has this name",
        "labels the same recording",
        "as audio",
        "the limit for one run",
    ]
    for message, expected_message in zip(read_errors(runs), expected_messages, strict=True):
        assert expected_message in message


def test_empty_or_missing_directory_is_refused(tmp_path):
    with pytest.raises(UserError, match="no recordings"):
        read_runs(tmp_path)
    with pytest.raises(UserError, match="no such directory"):
        read_runs(tmp_path / "missing")


def write_right_channel(path):
    samples = np.random.default_rng(0).normal(0, 0.1, (20_000, 2)) * [0, 1]
    soundfile.write(path, samples, 1000)


def test_silent_channel_is_an_error_in_a_labeled_run(write_runs):
    directory = write_runs(REGIONS)
    write_right_channel(directory / "run0.wav")
    assert read_errors(directory) == [
        "run0.wav: channel 1 is silent, but there is sound on channel 2; use --channel 2"
    ]
    assert read_runs(directory, channel=2).channel == 2


def test_silent_channel_is_a_warning_in_an_unlabeled_run(tmp_path):
    write_right_channel(tmp_path / "run.wav")
    with pytest.warns(UserWarning, match="run.wav: channel 1 is silent.*use --channel 2"):
        assert read_runs(tmp_path).unlabeled == [tmp_path / "run.wav"]


def test_background_must_have_the_selected_channel(tmp_path):
    write_right_channel(tmp_path / "run.wav")
    (tmp_path / "background").mkdir()
    write_silence(tmp_path / "background/mono.wav")
    with pytest.raises(LabelError, match=r"mono\.wav: the file has no channel 2"):
        read_runs(tmp_path, channel=2)
