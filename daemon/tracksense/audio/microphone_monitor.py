"""Detection of microphone faults that the driver does not report, from samples and their timestamps.

The timing checks use a block's *offset*: its timestamp minus the duration of all samples up to its
end. Scheduling can delay a timestamp but never advance it, so the lower envelope of the offset is constant
for a healthy stream. Lost samples are a step in the envelope, and a wrong sample clock is a slope.
"""

import enum
import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from tracksense.array_types import Float32Array

SILENCE_DBFS = -120.0
SILENCE_TIMEOUT_S = 10.0
FAULT_DISPLAY_S = 60.0  # how long `error` still shows repeated audio, which can be brief

MIN_LOSS_S = 0.2  # above the jitter of ALSA's periods, and below the buffer that an overrun discards
MAX_TRACKED_DRIFT = 0.1  # a clock that is slower than this also counts as losing samples
SETTLE_S, MAX_SETTLED_JITTER_S = 1.0, 0.15
MAX_HOLD_S = 5.0

MAX_CLOCK_ERROR = 0.0025  # 0.3 s in a 2-minute run; a crystal is within 0.0001
CLOCK_INTERVALS_S = (2.0, 20.0, 100.0)  # three of each detect errors of 4.3%, 0.65% and 0.33%
MAX_ENVELOPE_JITTER_S = 0.08

MAX_REPEAT_PERIOD_SAMPLES = 1 << 16
PROBE_SAMPLES = 1024
MAX_PROBES_PER_BLOCK = 8

# 24-bit samples that are read as 32-bit ones cannot exceed this, so a larger sample rules out that fault.
MAX_SHIFTED_PEAK = 2**-8
PEAK_VALIDITY_S = 900.0
LOW_LEVEL_DBFS = -75.0  # below a quiet cabin, and above an ordinary road with 48 dB of attenuation
LOW_LEVEL_TIMEOUT_S = 5.0


class MicrophoneFault(enum.StrEnum):
    """Each value is the problem code for a run with that fault."""

    WRONG_SAMPLE_RATE = "wrong_sample_rate"
    REPEATED_AUDIO = "repeated_audio"
    LOW_LEVEL = "low_level"


@dataclass(frozen=True)
class AudioBlock:
    samples: Float32Array  # shape (sample_count,), in [-1, 1]
    missed_samples: int  # lost immediately before `samples`
    end_uptime_s: float
    overflowed: bool = False  # the driver reported a loss, which it does without a count
    louder_channel: int | None = None  # counted from 1; set if it is far louder than `samples`
    faults: frozenset[MicrophoneFault] = frozenset()  # set by `MicrophoneMonitor`


def compute_level_dbfs(samples: Float32Array) -> float:
    """Return the RMS level without the DC offset, which a dead input may have."""
    return round(float(10 * np.log10(samples.var() + 10 ** (SILENCE_DBFS / 10))), 1)


class MicrophoneMonitor:
    """Checks the blocks of one open stream, before any resampling.

    Attributes
    ----------
    level_dbfs : float or None
        Of the latest block.
    error : str or None
        The current fault with its remedy. Silence appears here only: the job reports it for a run.
    """

    def __init__(self, name: str, rate_hz: int) -> None:
        self.level_dbfs: float | None = None
        self.error: str | None = None
        self._name, self._rate_hz = name, rate_hz
        self._loss_detector = _LossDetector(rate_hz)
        self._drift_estimators = [_DriftEstimator(interval_s) for interval_s in CLOCK_INTERVALS_S]
        self._repeat_detector = _RepeatDetector()
        self._low_level_detector = _LowLevelDetector()
        self._position_s = self._last_signal_s = 0.0
        self._last_repeat_s = -math.inf
        self._louder_channel: int | None = None

    def push(self, block: AudioBlock) -> list[AudioBlock]:
        """Take the next block from the driver, and return the blocks that are ready, in order.

        A returned block has `faults` set, and its `missed_samples` includes unreported loss. A late
        block is held until its successors show whether samples were lost, usually for `SETTLE_S`.
        """
        return [self._check_block(ready) for ready in self._loss_detector.push(block)]

    def describe_silence(self) -> str:
        remedy = self._get_channel_remedy() or "unmute it with alsamixer, or replace it"
        return f"{self._name} delivers only silence; {remedy}"

    def _get_channel_remedy(self) -> str | None:
        channel = self._louder_channel
        return f"its sound is on channel {channel}, so set audio.channel = {channel}" if channel else None

    def _check_block(self, block: AudioBlock) -> AudioBlock:
        samples = block.samples
        if not -1 <= samples.min() <= samples.max() <= 1:  # a float driver can deliver NaN or any magnitude
            samples = np.nan_to_num(samples.clip(-1, 1))
        self._position_s += (block.missed_samples + len(samples)) / self._rate_hz
        self.level_dbfs = compute_level_dbfs(samples)
        self._louder_channel = block.louder_channel or self._louder_channel
        if samples.min() != samples.max():
            self._last_signal_s = self._position_s
            peak = float(np.abs(samples - samples.mean()).max())
            self._low_level_detector.push(
                self._position_s, len(samples) / self._rate_hz, self.level_dbfs, peak
            )
        if is_repeated := self._repeat_detector.push(samples):
            self._last_repeat_s = self._position_s
        for estimator in self._drift_estimators:
            estimator.push(block.end_uptime_s, block.end_uptime_s - self._position_s)
        drift = next((estimator.drift for estimator in self._drift_estimators if estimator.drift), 0.0)

        self.error = self._describe_fault(drift)
        is_present = {
            MicrophoneFault.WRONG_SAMPLE_RATE: drift != 0,
            MicrophoneFault.REPEATED_AUDIO: is_repeated,
            MicrophoneFault.LOW_LEVEL: self._low_level_detector.is_low,
        }
        return replace(block, faults=frozenset(fault for fault in is_present if is_present[fault]))

    def _describe_fault(self, drift: float) -> str | None:
        """Return a text that is constant while a fault lasts: each change publishes a status."""
        if self._position_s - self._last_signal_s > SILENCE_TIMEOUT_S:
            return self.describe_silence()
        if drift:
            return (
                f"{self._name} delivers {'fewer' if drift > 0 else 'more'} than the {self._rate_hz} samples "
                "per second that it states, so all times are wrong; check the driver's clock settings, "
                "or use another microphone"
            )
        if self._position_s - self._last_repeat_s < FAULT_DISPLAY_S:
            return (
                f"{self._name} delivered the same samples repeatedly, so audio was lost; "
                "reconnect it, and update its driver or replace it if this recurs"
            )
        if self._low_level_detector.is_low:
            remedy = self._get_channel_remedy() or (
                "raise its gain with alsamixer, or correct the driver's sample format (24 or 32 bits)"
            )
            return (
                f"the level of {self._name} is below {LOW_LEVEL_DBFS:.0f} dBFS, too low to analyze; {remedy}"
            )
        return None


class _LossDetector:
    """Tells a delay, after which the offset returns to its envelope, from a loss, after which it does not.

    PortAudio's overflow flag is not enough: each host period overwrites it, and a block spans many.
    """

    def __init__(self, rate_hz: int) -> None:
        self._rate_hz = rate_hz
        self._position_s = 0.0
        self._envelope_s = math.inf
        self._held: list[AudioBlock] = []
        self._offsets_s: list[float] = []  # of the held blocks

    def push(self, block: AudioBlock) -> list[AudioBlock]:
        self._position_s += (block.missed_samples + len(block.samples)) / self._rate_hz
        self._held.append(block)
        self._offsets_s.append(block.end_uptime_s - self._position_s)
        block_s, min_offset_s = len(block.samples) / self._rate_hz, min(self._offsets_s)
        step_s = max(min_offset_s - self._envelope_s, 0.0)
        if step_s > MIN_LOSS_S or any(held.overflowed for held in self._held):
            if not self._is_settled(block_s):
                return []
            first, lost_samples = self._held[0], max(1, round(step_s * self._rate_hz))
            self._held[0] = replace(first, missed_samples=first.missed_samples + lost_samples)
            self._position_s += lost_samples / self._rate_hz
            min_offset_s -= step_s
        self._envelope_s = min(min_offset_s, self._envelope_s + MAX_TRACKED_DRIFT * block_s)
        ready, self._held, self._offsets_s = self._held, [], []
        return ready

    def _is_settled(self, block_s: float) -> bool:
        """Whether blocks arrive in real time again, which shows that the driver's buffer is drained."""
        block_count = round(SETTLE_S / block_s) + 1
        recent_s = self._offsets_s[-block_count:]
        if len(recent_s) == block_count and max(recent_s) - min(recent_s) < MAX_SETTLED_JITTER_S:
            return True
        held_s = self._held[-1].end_uptime_s - self._held[0].end_uptime_s
        is_expired = min(held_s, len(self._held) * block_s) > MAX_HOLD_S
        return is_expired and self._offsets_s[-1] > self._offsets_s[-2]  # it decreases during a burst


class _DriftEstimator:
    """Measures the slope of the offset's envelope, from its minima in the last three intervals.

    Both differences must exceed the limit in the same direction, so that a single step does not count.
    Intervals are in arrival time, so that the burst of blocks after a stall falls into one.
    """

    def __init__(self, interval_s: float) -> None:
        self.drift = 0.0  # seconds gained on the sample clock per second; 0 if within the limit
        self._interval_s = interval_s
        self._interval_end_s = -math.inf
        self._minima_s: deque[float] = deque(maxlen=3)

    def push(self, arrival_s: float, offset_s: float) -> None:
        if arrival_s < self._interval_end_s:
            self._minima_s[-1] = min(self._minima_s[-1], offset_s)
            return
        if len(self._minima_s) == 3:
            changes_s = np.diff(self._minima_s)
            limit_s = MAX_ENVELOPE_JITTER_S + MAX_CLOCK_ERROR * self._interval_s
            is_drifting = changes_s.min() > limit_s or changes_s.max() < -limit_s
            self.drift = float(changes_s.mean()) / self._interval_s if is_drifting else 0.0
        self._minima_s.append(offset_s)
        self._interval_end_s = arrival_s + self._interval_s


class _RepeatDetector:
    """Finds samples that are a bit-exact copy of earlier ones, which an analog source never produces."""

    def __init__(self) -> None:
        self._history = np.empty(0, np.float32)

    def push(self, samples: Float32Array) -> bool:
        history = self._history = np.concatenate([self._history[-MAX_REPEAT_PERIOD_SAMPLES:], samples])
        encoded, sample_bytes = history.tobytes(), history.itemsize
        step = max(PROBE_SAMPLES, len(samples) // MAX_PROBES_PER_BLOCK)
        for end in range(len(history), max(len(history) - len(samples), PROBE_SAMPLES), -step):
            probe = history[end - PROBE_SAMPLES : end]
            # Silence and nearly constant samples recur by chance.
            is_distinctive = np.count_nonzero(np.diff(probe)) > PROBE_SAMPLES // 4
            if is_distinctive and encoded.find(probe.tobytes(), 0, (end - 1) * sample_bytes) >= 0:
                return True
        return False


class _LowLevelDetector:
    """Tells an attenuated microphone from a quiet cabin, in which a door or a voice gives a normal peak."""

    def __init__(self) -> None:
        self.is_low = False
        self._last_normal_peak_s = -math.inf
        self._low_duration_s = 0.0

    def push(self, position_s: float, duration_s: float, level_dbfs: float, peak: float) -> None:
        self._low_duration_s = self._low_duration_s + duration_s if level_dbfs < LOW_LEVEL_DBFS else 0.0
        if peak > MAX_SHIFTED_PEAK:
            self.is_low, self._last_normal_peak_s = False, position_s
        elif position_s - self._last_normal_peak_s > PEAK_VALIDITY_S:
            self.is_low |= self._low_duration_s >= LOW_LEVEL_TIMEOUT_S
