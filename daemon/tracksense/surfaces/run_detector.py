"""Finds runs in continuous audio, by decoding the recent past with the same model as a finished run.

| State | Condition | Action |
|---|---|---|
| No run | A lap's log-likelihood ratio reaches the threshold | Start a run, with its pre-roll |
| No run | A lap ends below the threshold, or a lap could be masked | Report unexplained audio |
| Run | A later lap reaches the threshold | End the run; the next step starts another |
| Run | The lap is complete, and the car did not stop at its end | End the run after the post-roll |
| Run | The car drives on without the track, or stands for over `MAX_STOP_S` | End the run |
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from tracksense.analysis.model_file import OnnxSession
from tracksense.analysis.protocols import (
    DetectorEvent,
    RunEndDetected,
    RunSamples,
    RunStartDetected,
    SurfaceDetected,
    UnexplainedAudio,
)
from tracksense.array_types import Float32Array, Int16Array
from tracksense.audio.pcm import from_pcm16, to_pcm16
from tracksense.limits import MAX_RUN_S, PRE_ROLL_S, TRACK_RATE_HZ
from tracksense.surfaces.acoustic.posteriors import FramePosteriors, compute_posteriors
from tracksense.surfaces.acoustic.streaming_scorer import StreamingScorer
from tracksense.surfaces.alignment.decoder import decode_laps, estimate_lap_log_ratio
from tracksense.surfaces.alignment.path import Lap
from tracksense.surfaces.frontend.spectrogram import Spectrogram
from tracksense.surfaces.model_card import SurfaceModelCard

STEP_FRAMES = 64  # fixed steps put every decision on the same sample, whatever the block size
# Less context than the network can use, for less delay. The job scores the run again with all of it.
LEFT_CONTEXT_S, RIGHT_CONTEXT_S = 7.0, 1.4
MAX_START_LOG_RATIO, START_FRACTION = 12.0, 0.4  # the threshold: about three surfaces, fewer on a short track
POST_ROLL_S = 3.5  # long enough to show that the car was braking on the last surface
LOST_TRACK_S = 25.0
MAX_STOP_S = 630.0
MIN_HISTORY_S = 45.0  # of driving; a stop does not count
SLOW_TEMPO = 1.5
POSSIBLE_LAP_FRACTION = 0.4  # of the track's duration


@dataclass
class _OpenRun:
    start_frame: int
    last_lap_frame: int
    surface: int | None = None


class TrackRunDetector:
    """Frame indices in attributes count from the start of the stream; local ones, from `_first_frame`."""

    def __init__(self, network: OnnxSession, card: SurfaceModelCard) -> None:
        self._card, self._hop = card, card.features.hop_samples
        context = {
            "left_frames": self._to_frames(LEFT_CONTEXT_S),
            "right_frames": self._to_frames(RIGHT_CONTEXT_S),
        }
        self._scorer = StreamingScorer(
            network, card.receptive_field.model_copy(update=context), STEP_FRAMES // 2
        )
        self._spectrogram = Spectrogram(card.features)
        self._spectrogram.push(self._spectrogram.padding)  # so that no step's last frame waits for the next
        self._start_log_ratio = min(MAX_START_LOG_RATIO, START_FRACTION * estimate_lap_log_ratio(card))
        self._pending: list[Float32Array] = []  # less than a step
        self._audio: deque[Int16Array] = deque()  # the latest whole steps
        self._sample_count = self._first_frame = self._unexplained_end_frame = 0
        self._logits = np.empty((len(set(card.surfaces)) + 2, 0), np.float32)
        self._power = np.empty(0, np.float32)
        self._run: _OpenRun | None = None
        self._has_candidate = False

    @property
    def has_candidate(self) -> bool:
        return self._has_candidate and self._run is None

    def push(self, samples: Float32Array) -> list[DetectorEvent]:
        events: list[DetectorEvent] = []
        step = STEP_FRAMES * self._hop
        for block in filter(
            len, np.split(samples, range(step - self._sample_count % step, len(samples), step))
        ):
            self._pending.append(block.copy())
            self._sample_count += len(block)
            if self._run:
                events.append(RunSamples(block))
            if self._sample_count % step == 0:
                events += self._process_step()
        return events

    def finish(self) -> list[DetectorEvent]:
        frame_count = self._logits.shape[1]
        if self._run or not frame_count:
            return self._end_run(frame_count) if self._run else []
        posteriors = compute_posteriors(self._logits, self._card)
        return self._report_unexplained(
            decode_laps(posteriors, self._card, smooth=False), posteriors, frame_count
        )

    def _process_step(self) -> list[DetectorEvent]:
        self._audio.append(to_pcm16(np.concatenate(self._pending)))
        self._pending = []
        frames = self._spectrogram.push(from_pcm16(self._audio[-1]))
        self._power = np.append(self._power, frames.samples.var(axis=1))
        self._logits = np.concatenate([self._logits, *self._scorer.push(frames.network_input)], axis=1)
        self._scorer.chunk_frames = STEP_FRAMES  # the first chunk was shorter by the right context
        recent = compute_posteriors(self._logits[:, -STEP_FRAMES:], self._card)
        if self._run and recent.standing_mask.all() and not self._has_expired(self._run):
            return []
        posteriors = compute_posteriors(self._logits, self._card)
        is_active = self._run or self._has_candidate or (recent.distinct > 0.5).any()
        laps = decode_laps(posteriors, self._card, smooth=False) if is_active else []
        return (
            self._follow_run(self._run, laps, posteriors)
            if self._run
            else self._search_for_run(laps, posteriors)
        )

    def _search_for_run(self, laps: list[Lap], posteriors: FramePosteriors) -> list[DetectorEvent]:
        lap = next((lap for lap in laps if lap.log_ratio >= self._start_log_ratio), None)
        latest = (
            laps[-1]
            if laps and self._measure_driving_s(posteriors, laps[-1].frames.stop) < LOST_TRACK_S
            else None
        )
        self._has_candidate = latest is not None
        current = lap or latest
        settled_frames = current.frames.start if current else posteriors.frame_count
        events = self._report_unexplained(laps, posteriors, settled_frames)
        if lap:
            return events + self._start_run(lap)
        history_frames = self._to_frames(max(MIN_HISTORY_S, self._card.durations.track_s))
        moving_frames = posteriors.moving_frames
        by_driving = int(np.searchsorted(moving_frames, moving_frames[settled_frames] - history_frames))
        self._discard(max(by_driving, posteriors.frame_count - history_frames - self._to_frames(MAX_STOP_S)))
        return events

    def _report_unexplained(
        self, laps: list[Lap], posteriors: FramePosteriors, end: int
    ) -> list[DetectorEvent]:
        """Report what could have been a lap before frame `end`: a part of one, other surfaces, or noise."""
        track_frames = self._to_frames(self._card.durations.track_s)
        start = max(end - track_frames, self._unexplained_end_frame - self._first_frame, 0)
        is_loud = self._power[start:end] > 10 ** (self._card.thresholds.masking_dbfs / 10)
        suspects = start + np.flatnonzero(is_loud | (posteriors.distinct[start:end] > 0.5))
        ranges = [
            lap.frames for lap in laps if lap.frames.stop <= end and lap.log_ratio > self._start_log_ratio / 2
        ]
        # The decoder does not find a lap that was abandoned this early.
        opening = self._card.distinct_surfaces[:2]
        opening_s = (posteriors.surface[opening, start:end] > 0.5).sum(axis=1) * self._card.features.hop_s
        has_opening = (opening_s > np.take(self._card.durations.expected_s, opening) / 2).all()
        if len(suspects) > (0 if has_opening else POSSIBLE_LAP_FRACTION * track_frames):
            ranges.append(slice(int(suspects[0]), int(suspects[-1]) + 1))
        events: list[DetectorEvent] = []
        for frames in ranges:
            first, last = self._first_frame + frames.start, self._first_frame + frames.stop
            if last > self._unexplained_end_frame:
                events.append(UnexplainedAudio(first * self._hop, last * self._hop))
                self._unexplained_end_frame = last
        return events

    def _start_run(self, lap: Lap) -> list[DetectorEvent]:
        expected_s, surface = self._card.durations.expected_s, lap.spans[0].surface
        # Undetected surfaces before the first detected one still belong to the run.
        missing_s = expected_s[surface + 1 : -1] if lap.is_reversed else expected_s[1:surface]
        entry_frame, end_frame = self._first_frame + lap.frames.start, self._first_frame + lap.frames.stop
        lead_frames = self._to_frames(PRE_ROLL_S + SLOW_TEMPO * sum(missing_s))
        earliest_frame = max(self._oldest_audio_frame, self._first_frame - self._to_frames(PRE_ROLL_S))
        start_frame = max(entry_frame - lead_frames, earliest_frame)
        self._run = _OpenRun(start_frame, end_frame)
        skipped_steps, skipped_frames = divmod(start_frame - self._oldest_audio_frame, STEP_FRAMES)
        first, *others = list(self._audio)[skipped_steps:]
        self._discard(start_frame - self._first_frame)
        return [
            RunStartDetected(start_frame * self._hop, entry_frame * self._hop, is_partial=bool(missing_s)),
            *(RunSamples(from_pcm16(pcm)) for pcm in (first[skipped_frames * self._hop :], *others)),
        ]

    def _follow_run(self, run: _OpenRun, laps: list[Lap], posteriors: FramePosteriors) -> list[DetectorEvent]:
        laps = [lap for lap in laps if lap.log_ratio >= self._start_log_ratio]
        events: list[DetectorEvent] = []
        if laps:
            run.last_lap_frame = self._first_frame + laps[0].frames.stop
            if (surface := laps[0].spans[-1].surface) != run.surface:
                run.surface = surface
                events.append(SurfaceDetected(self._card.surfaces[surface]))
        end = max(run.last_lap_frame - self._first_frame, 0)
        is_complete = bool(laps) and run.surface == (
            1 if laps[0].is_reversed else len(self._card.surfaces) - 2
        )
        post_roll = posteriors.off_track[end:][: self._to_frames(POST_ROLL_S)]
        left_at_speed = len(post_roll) == self._to_frames(POST_ROLL_S) and post_roll.max() < 0.5
        driving_s = self._measure_driving_s(posteriors, end)
        has_ended = left_at_speed or driving_s > 2 * POST_ROLL_S if is_complete else driving_s > LOST_TRACK_S
        if has_ended or laps[1:] or self._has_expired(run):
            return events + self._end_run(end)
        # The job has the run's audio. Keep only what could begin the next run.
        self._discard_audio(self._first_frame + end - self._to_frames(MIN_HISTORY_S))
        return events

    def _has_expired(self, run: _OpenRun) -> bool:
        frame = self._sample_count // self._hop
        too_long = (frame - run.start_frame) * self._hop > (MAX_RUN_S - PRE_ROLL_S) * TRACK_RATE_HZ
        return too_long or frame - run.last_lap_frame > self._to_frames(MAX_STOP_S)

    def _end_run(self, used_frames: int) -> list[DetectorEvent]:
        """The audio after `used_frames` may begin the next run."""
        self._discard(used_frames)
        self._run, self._has_candidate = None, True
        return [RunEndDetected()]

    def _measure_driving_s(self, posteriors: FramePosteriors, since_frame: int) -> float:
        return float(np.count_nonzero(~posteriors.pause_mask[since_frame:]) * self._card.features.hop_s)

    def _discard(self, frame_count: int) -> None:
        if frame_count > 0:
            self._logits, self._power = self._logits[:, frame_count:], self._power[frame_count:]
            self._first_frame += frame_count
            self._discard_audio(self._first_frame - self._to_frames(PRE_ROLL_S))

    def _discard_audio(self, before_frame: int) -> None:
        while self._oldest_audio_frame + STEP_FRAMES <= before_frame:
            self._audio.popleft()

    @property
    def _oldest_audio_frame(self) -> int:
        return (self._sample_count // (STEP_FRAMES * self._hop) - len(self._audio)) * STEP_FRAMES

    def _to_frames(self, duration_s: float) -> int:
        return round(duration_s / self._card.features.hop_s)
