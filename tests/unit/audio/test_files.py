import hashlib
import os

import numpy as np
import pytest
import soundfile

from tracksense.audio.files import (
    BLOCK_SAMPLES,
    compute_pcm_sha256,
    copy_time_range,
    read_blocks,
    read_info,
    read_samples,
)
from tracksense.audio.pcm import to_pcm16
from tracksense.errors import UserError

RATE_HZ = 22050
PCM = np.random.default_rng(0).integers(-32768, 32768, 200_000).astype("<i2")


def generate_tone(rate_hz):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate_hz) / rate_hz)


@pytest.mark.parametrize(
    ("container", "subtype", "endian", "rate_hz", "channels"),
    [
        ("WAV", "PCM_U8", "FILE", 8000, 2),
        ("WAV", "PCM_32", "BIG", 44100, 1),
        ("WAVEX", "DOUBLE", "FILE", 48000, 2),
        ("RF64", "PCM_24", "FILE", 96000, 1),
        ("FLAC", "PCM_16", "FILE", 44100, 6),
    ],
)
def test_first_channel_is_resampled_from_any_format(tmp_path, container, subtype, endian, rate_hz, channels):
    audio = np.zeros((rate_hz, channels))
    audio[:, 0] = generate_tone(rate_hz)
    soundfile.write(tmp_path / "A.WAV", audio, rate_hz, subtype, endian, container)
    samples = read_samples(tmp_path / "A.WAV", RATE_HZ)
    assert samples.dtype == np.float32
    np.testing.assert_allclose(samples[300:-300], generate_tone(RATE_HZ)[300:-300], atol=0.02)
    assert not read_info(tmp_path / "A.WAV").truncated


def test_channel_selection(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.tile([0.25, 0.5], (10, 1)), RATE_HZ)
    assert set(next(read_blocks(tmp_path / "a.wav", RATE_HZ, channel=2))) == {0.5}
    assert set(read_samples(tmp_path / "a.wav", RATE_HZ, channel=2)) == {0.5}
    expected_sha256 = hashlib.sha256(np.full(10, 16384, "<i2")).hexdigest()
    assert compute_pcm_sha256(tmp_path / "a.wav", RATE_HZ, channel=2) == expected_sha256
    with pytest.raises(UserError, match="no channel 3; choose from 1 to 2"):
        next(read_blocks(tmp_path / "a.wav", RATE_HZ, channel=3))


def test_upsampling_keeps_blocks_bounded(tmp_path):
    soundfile.write(tmp_path / "a.wav", PCM[:100_000], 2000)
    assert max(map(len, read_blocks(tmp_path / "a.wav", RATE_HZ))) < 2 * BLOCK_SAMPLES


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing.wav", "No such file"),
        ("text.raw", "as audio"),
        ("pipe", "a pipe"),
        ("slow.wav", "rate is 1 Hz"),
    ],
)
def test_unreadable_file_reports_the_cause_and_leaks_no_descriptor(tmp_path, name, cause):
    (tmp_path / "text.raw").write_text("not audio")
    os.mkfifo(tmp_path / "pipe")
    soundfile.write(tmp_path / "slow.wav", PCM[:100], 1)
    lowest_free_fd = os.open(tmp_path, os.O_RDONLY)
    os.close(lowest_free_fd)
    with pytest.raises(UserError, match=cause):
        read_samples(tmp_path / name, RATE_HZ)
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(lowest_free_fd)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_pcm_hash_is_independent_of_the_container(tmp_path, name):
    soundfile.write(tmp_path / name, PCM, RATE_HZ)
    assert compute_pcm_sha256(tmp_path / name, RATE_HZ) == hashlib.sha256(PCM.tobytes()).hexdigest()


@pytest.mark.parametrize("frames", [0, BLOCK_SAMPLES, BLOCK_SAMPLES + 2])
def test_resampler_is_flushed_and_the_hash_covers_its_output(tmp_path, frames):
    soundfile.write(tmp_path / "a.wav", np.resize(PCM, frames), 2 * RATE_HZ)
    samples = read_samples(tmp_path / "a.wav", RATE_HZ)
    assert len(samples) == frames // 2
    assert compute_pcm_sha256(tmp_path / "a.wav", RATE_HZ) == hashlib.sha256(to_pcm16(samples)).hexdigest()


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT"])
def test_copied_time_range_keeps_rate_channels_and_sample_values(tmp_path, subtype):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(1).uniform(-1, 1, (200_000, 2)), 48000, subtype)
    copy_time_range(tmp_path / "a.wav", (0.5, 4), tmp_path / "part.wav")
    part, rate_hz = soundfile.read(tmp_path / "part.wav")
    assert rate_hz == 48000
    np.testing.assert_array_equal(part, soundfile.read(tmp_path / "a.wav")[0][24000:192000])
