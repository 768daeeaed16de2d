import numpy as np
import pytest
import soundfile

from tracksense.audio.channels import describe_wrong_channel


@pytest.fixture
def write_channels(tmp_path):
    def write(*levels_dbfs, offset=0.0):
        noise = np.random.default_rng(0).normal(size=(300_000, len(levels_dbfs)))
        soundfile.write(
            tmp_path / "a.wav", offset + noise * 10 ** (np.array(levels_dbfs) / 20), 8000, "FLOAT"
        )
        return tmp_path / "a.wav"

    return write


@pytest.mark.parametrize(("level_dbfs", "offset"), [(-np.inf, 0), (-70, 0), (-90, 0.05)])
def test_silent_channel_names_the_channel_with_sound(write_channels, level_dbfs, offset):
    path = write_channels(level_dbfs, -25, offset=offset)
    assert (
        describe_wrong_channel(path, 1)
        == "channel 1 is silent, but there is sound on channel 2; use --channel 2"
    )
    assert describe_wrong_channel(path, 2) is None


def test_every_channel_with_sound_is_named(write_channels):
    assert describe_wrong_channel(write_channels(-20, -90, -90, -30), 2).endswith(
        "--channel 1 or --channel 4"
    )


@pytest.mark.parametrize("levels_dbfs", [(-90,), (-90, -90), (-50, -10), (-65, -55)])
def test_no_channel_is_suggested_without_a_clear_difference(write_channels, levels_dbfs):
    assert describe_wrong_channel(write_channels(*levels_dbfs), 1) is None
