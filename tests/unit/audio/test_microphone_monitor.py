"""The monitor on simulated sound cards, with seeded scheduling jitter."""

import numpy as np
import pytest

from tracksense.audio.microphone_monitor import AudioBlock, MicrophoneFault, MicrophoneMonitor
from tracksense.audio.pcm import from_pcm16, to_pcm16

RATE_HZ = 8000
BLOCK_DURATIONS_S = [0.1, 0.5]


def generate_audio(*sections, seed=0):
    """Return 16-bit noise for each (duration_s, level_dbfs)."""
    rng = np.random.default_rng(seed)
    parts = [rng.normal(0, 10 ** (dbfs / 20), round(duration_s * RATE_HZ)) for duration_s, dbfs in sections]
    return from_pcm16(to_pcm16(np.concatenate(parts).astype(np.float32)))


def capture(samples, block_s=0.5, *, clock_ratio=1.0, period_s=0.021, stall=(0, 0), lost_s=0.0, seed=0):
    """Yield the blocks of a card that completes whole periods and whose callback is scheduled late.

    During `stall`, as (start_s, duration_s), no callback runs, and `lost_s` of audio is overwritten.
    """
    rng, block_samples = np.random.default_rng(seed), round(block_s * RATE_HZ)
    stall_start_s, stall_s = stall
    arrival_s = 0.0
    for end in range(block_samples, len(samples) + 1, block_samples):
        ready_s = np.ceil(end / RATE_HZ / period_s) * period_s / clock_ratio
        if ready_s > stall_start_s:
            ready_s = max(ready_s + lost_s, stall_start_s + stall_s)
        jitter_s = rng.exponential(0.01) + (rng.uniform(0, 0.6) if rng.random() < 0.03 else 0)
        arrival_s = max(arrival_s + 0.001, ready_s + jitter_s)
        yield AudioBlock(samples[end - block_samples : end], 0, 1000 + arrival_s)


def run_monitor(blocks):
    """Return the monitor's blocks, and the distinct errors that it showed."""
    monitor, checked, errors = MicrophoneMonitor("card", RATE_HZ), [], set()
    for block in blocks:
        checked += monitor.push(block)
        errors.add(monitor.error)
    return checked, errors - {None}


def find_fault_times(blocks, fault, block_s=0.5):
    return [(index + 1) * block_s for index, block in enumerate(blocks) if fault in block.faults]


@pytest.mark.parametrize("block_s", BLOCK_DURATIONS_S)
@pytest.mark.parametrize("seed", range(8))
def test_jitter_stalls_and_crystal_error_are_no_fault(block_s, seed):
    rng, samples = np.random.default_rng(seed), generate_audio((60, -30), seed=seed)
    card = {"clock_ratio": rng.uniform(0.9995, 1.0005), "period_s": rng.uniform(0.005, 0.13), "seed": seed}
    blocks, errors = run_monitor(capture(samples, block_s, stall=rng.uniform(0, [30, 12]), **card))
    assert not errors and not any(block.missed_samples or block.faults for block in blocks)
    output = np.concatenate([block.samples for block in blocks])
    assert len(output) > 59 * RATE_HZ
    np.testing.assert_array_equal(output, samples[: len(output)])


@pytest.mark.parametrize("block_s", BLOCK_DURATIONS_S)
@pytest.mark.parametrize("lost_s", [0.35, 2.5, 20])
def test_unreported_loss_is_measured_and_located(block_s, lost_s):
    stream = capture(generate_audio((30, -30)), block_s, stall=(10.05, lost_s + 0.5), lost_s=lost_s)
    blocks, errors = run_monitor(stream)
    (index,) = np.flatnonzero([block.missed_samples for block in blocks])
    assert index * block_s == pytest.approx(10, abs=0.5) and not errors
    assert blocks[index].missed_samples / RATE_HZ == pytest.approx(lost_s, abs=0.07)


def test_loss_that_is_already_counted_is_not_counted_again():
    samples = generate_audio((0.5, -30))
    blocks = [AudioBlock(samples, 2 * RATE_HZ * (time_s == 3), time_s) for time_s in (0.5, 3, 3.5, 4, 4.5)]
    assert [block.missed_samples for block in run_monitor(blocks)[0]] == [0, 2 * RATE_HZ, 0, 0, 0]


def test_reported_overflow_counts_even_if_no_time_is_missing():
    samples = generate_audio((0.5, -30))
    blocks = [AudioBlock(samples, 0, index / 2, overflowed=index == 1) for index in range(5)]
    assert [block.missed_samples for block in run_monitor(blocks)[0]] == [0, 1, 0, 0, 0]


@pytest.mark.parametrize("block_s", BLOCK_DURATIONS_S)
@pytest.mark.parametrize(
    ("clock_ratio", "within_s"), [(0.5, 14), (0.92, 8), (1.08, 8), (2, 14), (0.99, 62), (1.005, 305)]
)
def test_wrong_sample_clock_is_detected(block_s, clock_ratio, within_s):
    samples = generate_audio((within_s + 8, -30))
    blocks, errors = run_monitor(capture(samples, block_s, clock_ratio=clock_ratio))
    assert find_fault_times(blocks, MicrophoneFault.WRONG_SAMPLE_RATE, block_s)[0] <= within_s
    (error,) = errors
    assert f"{'fewer' if clock_ratio < 1 else 'more'} than the 8000 samples" in error


@pytest.mark.parametrize("period_samples", [48, 1024, 3001, 12000])
def test_repeating_buffer_marks_its_blocks_and_stays_in_the_status(period_samples):
    samples, start = generate_audio((80, -50)), 10 * RATE_HZ
    samples[start : start + 4 * RATE_HZ] = np.resize(samples[start - period_samples : start], 4 * RATE_HZ)
    blocks, _ = run_monitor(capture(samples))
    assert find_fault_times(blocks, MicrophoneFault.REPEATED_AUDIO) == list(np.arange(10.5, 14.1, 0.5))
    monitor, errors = MicrophoneMonitor("card", RATE_HZ), []
    for block in capture(samples):
        monitor.push(block)
        errors.append(monitor.error)
    assert "same samples" in errors[2 * 70] and errors[-1] is None


@pytest.mark.parametrize("level_dbfs", [-110, -100, -96, -90])
def test_sparse_quantization_noise_is_not_repeated_audio(level_dbfs):
    blocks, _ = run_monitor(capture(generate_audio((60, level_dbfs))))
    assert not find_fault_times(blocks, MicrophoneFault.REPEATED_AUDIO)


DRIVE = ((8, -40), (20, -30), (5, -18), (10, -42))
QUIET_CABIN = ((120, -70),)


@pytest.mark.parametrize(
    ("sections", "gain_db"),
    [(DRIVE, 0), (DRIVE, -20), (QUIET_CABIN + DRIVE, 0), (((30, -50), *DRIVE, *QUIET_CABIN), -20)],
    ids=["usual", "20 dB lower", "quiet cabin", "quiet cabin 20 dB lower"],
)
def test_quiet_audio_is_no_fault(sections, gain_db):
    samples = generate_audio(*((duration_s, dbfs + gain_db) for duration_s, dbfs in sections))
    blocks, errors = run_monitor(capture(samples))
    assert not errors and not any(block.faults or block.missed_samples for block in blocks)


@pytest.mark.parametrize("dc_offset", [0, 0.02])
def test_level_48_db_too_low_is_a_fault_until_a_normal_peak(dc_offset):
    samples = generate_audio(*((duration_s, dbfs - 48) for duration_s, dbfs in DRIVE), (5, -40))
    blocks, errors = run_monitor(capture(samples + np.float32(dc_offset)))
    assert find_fault_times(blocks, MicrophoneFault.LOW_LEVEL) == list(np.arange(5, 43.1, 0.5))
    (error,) = errors
    assert "below -75 dBFS" in error


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e38])
def test_invalid_sample_gives_a_finite_level(value):
    samples, monitor = generate_audio((0.5, -30)), MicrophoneMonitor("card", RATE_HZ)
    samples[100] = value
    monitor.push(AudioBlock(samples, 0, 0.5))
    assert monitor.level_dbfs == pytest.approx(-30, abs=1.5)


def test_silence_is_an_error_but_marks_no_block():
    blocks, errors = run_monitor(capture(np.full(15 * RATE_HZ, 0.25, np.float32)))
    assert errors == {"card delivers only silence; unmute it with alsamixer, or replace it"}
    assert not any(block.faults for block in blocks)
