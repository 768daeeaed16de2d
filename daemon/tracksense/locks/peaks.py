"""Candidate clicks: short peaks above the local noise floor.

The signal is high-pass filtered and cut into frames of `FRAME_S`. A frame is a peak if its power is the
maximum within `separation_s`, and exceeds the median of its context by `snr_db`: an order-statistic CFAR
detector (Rohling, IEEE Trans. AES 19(4), 1983). The median ignores the clicks themselves, but rises with
broadband noise and ringing. A peak far below the maximum of its context is an echo or a bounce, and is
dropped. The median also ignores impulsive interference, so `_ImpulseFilter` applies a second threshold,
relative to the other peaks of the surrounding seconds.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from scipy import ndimage

from tracksense.array_types import Float32Array
from tracksense.audio.files import read_blocks, read_info
from tracksense.audio.pcm import FULL_SCALE
from tracksense.audio.resample import Resampler
from tracksense.errors import UserError

MIN_RATE_HZ = 44_100
MAX_RATE_HZ = 4_000_000
MAX_WORKING_RATE_HZ = 250_000  # clicks extend to 100 kHz; anything above that is noise

PRE_PEAK_S = 0.001
WINDOW_S = 0.003

HIGH_PASS_HZ = 8000  # the first null of the moving average that is subtracted
FRAME_S = 0.0005
CONTEXT_FRAMES = 100  # on each side
MAX_ECHO_POWER_RATIO = 10 ** (-12 / 10)  # relative to the maximum of the context
CHUNK_FRAMES = 500
MIN_NOISE_POWER = FULL_SCALE**-2.0  # so that one LSB in digital silence is not a peak
MAX_SAMPLE_MAGNITUDE = 1e6  # far above full scale, and its square is still finite in float32

IMPULSE_CELL_S = 0.125  # long enough that every cell has a pulse of interference that repeats at 8 Hz or more
IMPULSE_WINDOW_CELLS = 25
IMPULSE_MARGIN = 10 ** (6 / 10)


class PeakSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    snr_db: float = Field(default=12, ge=3, le=100)
    separation_s: float = Field(default=0.005, ge=0.001, le=1)


@dataclass(frozen=True)
class Peak:
    time_s: float
    snr_db: float
    power: float
    """The mean square of the peak's high-pass filtered frame, where full scale is 1."""
    window: Float32Array
    """The unfiltered samples from 1 ms before the peak to 2 ms after it, at the working rate."""


def get_working_rate_hz(rate_hz: int) -> int:
    """Return the rate to which audio at `rate_hz` is resampled for analysis."""
    return min(rate_hz, MAX_WORKING_RATE_HZ)


def check_rate(rate_hz: int, source: str) -> None:
    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise UserError(
            f"{source}: the sample rate is {rate_hz} Hz; record clicks at {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz"
        )


class _ImpulseFilter:
    """Drops the peaks that are below both `min_click_power` and `IMPULSE_MARGIN` times the background.

    Time is cut into cells, whose power is that of their strongest impulse, or zero. The background is the
    median of `IMPULSE_WINDOW_CELLS` cells, centered on the peak or shifted to fit inside the stream. So it
    is zero unless impulses occupy more than half of the window: clicks and short bursts from tools do not
    raise it, however loud they are.
    """

    def __init__(self, min_click_power: float) -> None:
        self._min_click_power = min_click_power
        self._cell_powers: dict[int, float] = {}
        self._pending: deque[Peak] = deque()

    def add_impulse(self, peak: Peak, *, is_candidate: bool) -> None:
        """Count `peak` toward the background, and queue it if `is_candidate`."""
        cell = int(peak.time_s / IMPULSE_CELL_S)
        self._cell_powers[cell] = max(self._cell_powers.get(cell, 0), peak.power)
        if is_candidate:
            self._pending.append(peak)

    def pop_accepted(self, position_s: float, *, last: bool = False) -> list[Peak]:
        """Decide on the queued peaks whose window ends by `position_s`, or on all of them if `last`."""
        max_start = int(position_s / IMPULSE_CELL_S) - IMPULSE_WINDOW_CELLS
        accepted = []
        while self._pending:
            start = max(int(self._pending[0].time_s / IMPULSE_CELL_S) - IMPULSE_WINDOW_CELLS // 2, 0)
            if start > max_start and not last:
                break
            start = min(start, max_start)
            background = median(self._cell_powers.get(start + i, 0) for i in range(IMPULSE_WINDOW_CELLS))
            peak = self._pending.popleft()
            if peak.power >= min(IMPULSE_MARGIN * background, self._min_click_power):
                accepted.append(peak)
        return accepted


class PeakFinder:
    """Finds peaks in a stream. Chunks are at fixed positions, so the block size never changes the result.

    Parameters
    ----------
    min_click_power
        A peak with this `Peak.power` may be a click, so it is kept even in interference that is as loud:
        the classifier can separate the two, and a threshold cannot.
    """

    def __init__(self, rate_hz: int, settings: PeakSettings, min_click_power: float = math.inf) -> None:
        self._rate_hz = get_working_rate_hz(rate_hz)
        self._resampler = Resampler(rate_hz, self._rate_hz)
        self._min_snr = 10 ** (settings.snr_db / 10)
        self._frame_samples = round(FRAME_S * self._rate_hz)
        self._separation_frames = round(settings.separation_s / FRAME_S)
        self._margin_samples = (max(self._separation_frames, CONTEXT_FRAMES) + 2) * self._frame_samples
        self._impulse_filter = _ImpulseFilter(min_click_power)
        self._buffer = np.empty(0, np.float32)
        self._buffer_start = 0  # these two are sample indices in the resampled stream
        self._search_start = 0
        self.has_non_finite = False

    def push(self, samples: Float32Array) -> list[Peak]:
        """Process the next samples, shape (n_samples,). A peak is returned up to 3.3 s after it."""
        if not (is_valid := np.abs(samples) < MAX_SAMPLE_MAGNITUDE).all():  # false for NaN too
            self.has_non_finite = True
            samples = np.where(is_valid, samples, np.float32(0))
        self._buffer = np.concatenate([self._buffer, self._resampler.push(samples)])
        chunk_samples = CHUNK_FRAMES * self._frame_samples
        while self._search_start + chunk_samples + self._margin_samples <= self._buffer_end:
            self._search_chunk(self._search_start + chunk_samples)
        return self._impulse_filter.pop_accepted(self._search_start / self._rate_hz)

    def finish(self) -> list[Peak]:
        """End the stream, and return the remaining peaks."""
        tail = self._resampler.push(np.empty(0, np.float32), last=True)
        self._buffer = np.concatenate([self._buffer, tail])
        if len(self._buffer) >= self._frame_samples:
            self._search_chunk(self._buffer_end)
        return self._impulse_filter.pop_accepted(self._search_start / self._rate_hz, last=True)

    @property
    def _buffer_end(self) -> int:
        return self._buffer_start + len(self._buffer)

    def _search_chunk(self, search_end: int) -> None:
        """Queue the peaks before sample `search_end`, and drop the samples that later chunks do not need."""
        start, frame_samples = self._buffer_start, self._frame_samples
        samples = self._buffer[: search_end + self._margin_samples - start]
        filtered = samples - ndimage.uniform_filter1d(samples, round(self._rate_hz / HIGH_PASS_HZ) | 1)
        frames = filtered[: len(filtered) - len(filtered) % frame_samples].reshape(-1, frame_samples)
        power = np.einsum("ij,ij->i", frames, frames) / frame_samples
        for frame, snr in self._find_impulse_frames(power):
            index = frame * frame_samples + int(np.abs(frames[frame]).argmax())
            if self._search_start <= start + index < search_end:
                time_s, snr_db = (start + index) / self._rate_hz, float(10 * np.log10(snr))
                peak = Peak(time_s, snr_db, float(power[frame]), self._extract_window(samples, index))
                self._impulse_filter.add_impulse(peak, is_candidate=snr >= self._min_snr)
        self._search_start = search_end
        self._buffer_start = max(search_end - self._margin_samples, 0)
        self._buffer = self._buffer[self._buffer_start - start :]

    def _find_impulse_frames(self, power: Float32Array) -> Iterator[tuple[int, float]]:
        """Yield the index and the linear signal-to-noise ratio of each frame that is an impulse.

        Impulses include those up to `IMPULSE_MARGIN` below the SNR threshold. Without them, interference
        near the threshold would look sparse, and its strongest pulses would all be candidates.
        """
        radius = self._separation_frames
        is_maximum = power == ndimage.maximum_filter1d(power, 2 * radius + 1)
        is_echo = power <= MAX_ECHO_POWER_RATIO * ndimage.maximum_filter1d(power, 2 * CONTEXT_FRAMES + 1)
        for frame in np.flatnonzero(is_maximum & ~is_echo).tolist():
            context = power[max(frame - CONTEXT_FRAMES, 0) : frame + CONTEXT_FRAMES + 1]
            snr = float(power[frame]) / max(float(np.sort(context)[len(context) // 2]), MIN_NOISE_POWER)
            # Of frames with equal power, as in clipped audio, only the first is a peak.
            if (
                snr * IMPULSE_MARGIN >= self._min_snr
                and power[frame] not in power[max(frame - radius, 0) : frame]
            ):
                yield frame, snr

    def _extract_window(self, samples: Float32Array, peak_index: int) -> Float32Array:
        start = peak_index - round(PRE_PEAK_S * self._rate_hz)
        return samples.take(start + np.arange(round(WINDOW_S * self._rate_hz)), mode="clip")


def find_peaks(
    blocks: Iterable[Float32Array], rate_hz: int, settings: PeakSettings, min_click_power: float = math.inf
) -> Iterator[Peak]:
    """Yield the peaks of consecutive `blocks` of samples, each of shape (n_samples,), in time order."""
    finder = PeakFinder(rate_hz, settings, min_click_power)
    for block in blocks:
        yield from finder.push(block)
    yield from finder.finish()


def read_peaks(
    path: Path, settings: PeakSettings, min_click_power: float = math.inf, *, channel: int = 1
) -> Iterator[Peak]:
    """Return the peaks of a recording, in time order. Raise `UserError` if its rate is not supported."""
    rate_hz = read_info(path).rate_hz
    check_rate(rate_hz, str(path))
    return find_peaks(read_blocks(path, rate_hz, channel=channel), rate_hz, settings, min_click_power)
