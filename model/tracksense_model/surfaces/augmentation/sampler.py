"""Samples augmented training examples from labeled runs.

Some excerpts are continuous parts of a run. Others are spliced from its surfaces: in the track's order,
which gives more boundaries than the labels have, or in random order and among off-track noise, so that
the network must classify each surface by its sound and not by its position. For the same reason, a
continuous excerpt may have one surface substituted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from tracksense.array_types import BoolArray, Float32Array, Float64Array, Int16Array
from tracksense.audio.pcm import from_pcm16
from tracksense.surfaces.frontend.log_mel import FeatureSpec
from tracksense_model.surfaces.augmentation.frame_reader import (
    NOISE_RMS,
    FrameReader,
    build_noise_bank,
    compute_frame_power,
    mix_frames,
)
from tracksense_model.surfaces.augmentation.spectral import SpectralAugmenter
from tracksense_model.surfaces.corpus import TrainingRun
from tracksense_model.surfaces.simulation.noise_sources import BACKGROUNDS
from tracksense_model.surfaces.simulation.signals import draw_log_uniform
from tracksense_model.surfaces.simulation.vehicle import simulate_standing_car

KIND_PROBABILITIES = {
    "continuous": 0.32,
    "stop": 0.08,
    "substituted": 0.17,
    "in order": 0.25,
    "any order": 0.18,
}
SUBSTITUTION_PROBABILITY = 0.12  # for each surface of a spliced excerpt
SPLICE_RADIUS_FRAMES, LOW_BAND_CONTEXT_FRAMES = 20, 3
TEMPO_LOG_STD = 0.11
ONSET_STD_FRAMES = 1.0
ROAD_MARGIN_S = 5.0  # further from the track than this, the first and last segments can contain any sound


@dataclass
class TrainingExcerpt:
    raw_frames: Float32Array  # as `FrameReader` returns them
    target_mask: BoolArray  # (frames, classes + 1): the correct classes; the last column is off-track
    onsets: Float64Array  # (onsets,): where a surface starts, in fractional frames
    splice_mask: BoolArray  # (frames,): an onset here is a splice, not a real boundary

    def crop(self, first: int, end: int) -> TrainingExcerpt:
        onsets = self.onsets[(first < self.onsets) & (self.onsets < end)] - first
        return TrainingExcerpt(
            self.raw_frames[first:end], self.target_mask[first:end], onsets, self.splice_mask[first:end]
        )


class TrainingExample(NamedTuple):
    decibels: Float32Array  # (frames, features)
    target_mask: BoolArray
    onset: Float32Array  # (frames,): the target of the onset output
    splice_mask: BoolArray


class ExcerptSampler:
    """Draws training examples from the runs of one track."""

    def __init__(
        self,
        runs: Sequence[TrainingRun],
        classes: Sequence[int],
        background: Sequence[Int16Array],
        spec: FeatureSpec,
    ) -> None:
        """`classes` has the class index of each surface; `background` has clips without the track."""
        self._runs, self._classes, self._spec = runs, np.array(classes), spec
        self._one_hot = np.eye(max(classes) + 2, dtype=bool)
        self._rms = {run: float(run.samples.std()) for run in runs}
        self._readers = {run: FrameReader(run.pcm, spec) for run in self._rms}
        self._background = [FrameReader(pcm, spec) for pcm in background]
        self._standstill_noises = build_noise_bank(
            [simulate_standing_car, *(BACKGROUNDS[name] for name in ("idling", "talk"))], spec
        )
        self._off_track_noises = self._standstill_noises + build_noise_bank(BACKGROUNDS.values(), spec)
        self._augmenter = SpectralAugmenter(spec, [from_pcm16(pcm) for pcm in background])

    def draw(self, rng: Generator, frame_count: int) -> TrainingExample:
        """Draw an excerpt of a random kind, and compute its augmented features and its targets."""
        run = self._runs[int(rng.integers(len(self._runs)))]
        match kind := rng.choice(list(KIND_PROBABILITIES), p=list(KIND_PROBABILITIES.values())):
            case "continuous" | "stop":
                excerpt = self._draw_continuous(rng, run, frame_count, has_stop=kind == "stop")
            case "substituted":
                excerpt = self._draw_substituted(rng, run, frame_count)
            case _:
                excerpt = self._draw_spliced(rng, run, frame_count, in_order=kind == "in order")
        decibels = self._augmenter.augment(
            rng, compute_frame_power(excerpt.raw_frames, self._spec), self._rms[run]
        )
        distance = np.abs(np.arange(frame_count)[:, None] - excerpt.onsets).min(axis=1, initial=np.inf)
        onset = np.exp(-0.5 * (distance / ONSET_STD_FRAMES) ** 2).astype(np.float32)
        return TrainingExample(decibels, excerpt.target_mask, onset, excerpt.splice_mask)

    def _resample_run(self, run: TrainingRun, edges_s: Float64Array) -> TrainingExcerpt:
        """Take one frame between each pair of `edges_s`. Their spacing sets the tempo, not the pitch."""
        centers_s = (edges_s[:-1] + edges_s[1:]) / 2
        boundaries_s = run.boundaries_s
        target_mask = self._one_hot[self._classes[np.searchsorted(boundaries_s, centers_s)]]
        target_mask[:, -1] = (centers_s < boundaries_s[0] - ROAD_MARGIN_S) | (
            centers_s > boundaries_s[-1] + ROAD_MARGIN_S
        )
        inside_s = boundaries_s[(edges_s[0] < boundaries_s) & (boundaries_s < edges_s[-1])]
        onsets = np.interp(inside_s, edges_s, np.arange(len(edges_s)))
        return TrainingExcerpt(
            self._readers[run].read_frames(centers_s), target_mask, onsets, np.zeros(len(target_mask), bool)
        )

    def _draw_noise(
        self,
        rng: Generator,
        clips: Sequence[FrameReader],
        frame_count: int,
        run: TrainingRun,
        level_db: float,
    ) -> Float32Array:
        gain = self._rms[run] / NOISE_RMS * float(10 ** (level_db / 20))
        return clips[int(rng.integers(len(clips)))].draw_frames(rng, frame_count) * gain

    def _draw_continuous(
        self, rng: Generator, run: TrainingRun, frame_count: int, *, has_stop: bool
    ) -> TrainingExcerpt:
        hop_s = self._spec.hop_s
        speed = np.ones(frame_count)
        if has_stop:
            from_center_s = np.abs(np.arange(frame_count) - rng.uniform(0, frame_count)) * hop_s
            from_stop_s = from_center_s - draw_log_uniform(rng, 1, 14)
            speed = np.clip(from_stop_s / rng.uniform(2, 5), 0, 1)
        travel_s = (
            np.cumulative_sum(speed, include_initial=True) * hop_s * np.exp(rng.normal(0, TEMPO_LOG_STD))
        )
        # The road before and after can last minutes, so excerpts are limited to near the track.
        first_s = max(0, run.boundaries_s[0] - 0.8 * travel_s[-1])
        last_s = max(first_s, min(run.edges_s[-1] - travel_s[-1], run.boundaries_s[-1] - 0.2 * travel_s[-1]))
        excerpt = self._resample_run(
            run, np.clip(rng.uniform(first_s - 4, last_s + 4), first_s, last_s) + travel_s
        )
        if has_stop:
            moving = speed[:, None].astype(np.float32)
            excerpt.raw_frames *= moving ** rng.uniform(1, 1.5)
            excerpt.raw_frames += (1 - moving) * self._draw_noise(
                rng, self._standstill_noises, frame_count, run, rng.uniform(-30, -3)
            )
            excerpt.target_mask[speed < 0.15] = False
            excerpt.target_mask[speed < 0.6, -1] = True
        return excerpt

    def _draw_surface(
        self, rng: Generator, run: TrainingRun, surface: int, max_frames: int
    ) -> TrainingExcerpt:
        """Draw up to `max_frames` from within one surface."""
        step_s = self._spec.hop_s * np.exp(rng.normal(0, TEMPO_LOG_STD / 2))
        start_s, end_s = run.edges_s[surface : surface + 2]
        margin_s = min(0.4, (end_s - start_s) / 4)  # the rear axle is still on the surface before
        start_s, end_s = start_s + margin_s, end_s - margin_s / 2
        frame_count = int(np.clip((end_s - start_s) / step_s, 1, max_frames))
        start_s += rng.random() * (end_s - start_s - frame_count * step_s)
        edges_s = start_s + np.arange(frame_count + 1) * step_s
        return self._resample_run(run, edges_s)

    def _draw_substituted(self, rng: Generator, run: TrainingRun, frame_count: int) -> TrainingExcerpt:
        excerpt = self._draw_continuous(rng, run, 2 * frame_count, has_stop=False)
        edges = np.concatenate([[0], excerpt.onsets, [2 * frame_count]]).astype(int)
        index = int(rng.integers(len(edges) - 1))
        first, end = edges[index], edges[index + 1] + SPLICE_RADIUS_FRAMES // 2
        substitute = self._draw_surface(
            rng, run, int(rng.integers(len(self._classes))), end - first + SPLICE_RADIUS_FRAMES
        )
        before, after = excerpt.crop(0, first), excerpt.crop(end, 2 * frame_count)
        excerpt = _splice_excerpts(
            rng, _splice_excerpts(rng, before, substitute, self._spec), after, self._spec
        )
        while len(excerpt.raw_frames) < frame_count:
            excerpt = _splice_excerpts(rng, excerpt, substitute, self._spec)
        middle = first + len(substitute.raw_frames) // 2 + rng.integers(-frame_count // 3, frame_count // 3)
        first = int(np.clip(middle - frame_count // 2, 0, len(excerpt.raw_frames) - frame_count))
        return excerpt.crop(first, first + frame_count)

    def _draw_off_track(self, rng: Generator, run: TrainingRun, frame_count: int) -> TrainingExcerpt:
        target_mask = self._one_hot[np.full(frame_count, -1)]
        if self._background and rng.random() < 0.5:
            target_mask[:, self._classes[[0, -1]]] = True  # background can include ordinary roads
            raw_frames = self._background[int(rng.integers(len(self._background)))].draw_frames(
                rng, frame_count
            )
        else:
            raw_frames = self._draw_noise(rng, self._off_track_noises, frame_count, run, rng.uniform(-35, 6))
        return TrainingExcerpt(raw_frames, target_mask, np.empty(0), np.ones(frame_count, bool))

    def _draw_spliced(
        self, rng: Generator, run: TrainingRun, frame_count: int, *, in_order: bool
    ) -> TrainingExcerpt:
        count, hop_s = len(self._classes), self._spec.hop_s
        single_run = in_order or rng.random() < 0.5
        skipped_frames, surface = int(rng.uniform(0, 3) / hop_s), int(rng.integers(count))
        excerpt = None
        while excerpt is None or len(excerpt.raw_frames) < skipped_frames + frame_count:
            length = int(rng.uniform(3, 8) / hop_s)
            if not in_order and rng.random() < 0.2:
                piece = self._draw_off_track(rng, run, 2 * length)
            else:
                surface = (surface + (1 if in_order else int(rng.integers(1, count)))) % count
                source = run if single_run else self._runs[int(rng.integers(len(self._runs)))]
                drawn_surface = (
                    int(rng.integers(count)) if rng.random() < SUBSTITUTION_PROBABILITY else surface
                )
                piece = self._draw_surface(rng, source, drawn_surface, length)
                piece.raw_frames *= self._rms[run] / self._rms[source]
            excerpt = piece if excerpt is None else _splice_excerpts(rng, excerpt, piece, self._spec)
        excerpt.splice_mask[:] = True
        return excerpt.crop(skipped_frames, skipped_frames + frame_count)


def _splice_excerpts(
    rng: Generator, first: TrainingExcerpt, second: TrainingExcerpt, spec: FeatureSpec
) -> TrainingExcerpt:
    """Join two excerpts with a two-step transition, like that of two axles, or with a smooth crossfade."""
    if not len(first.raw_frames) or not len(second.raw_frames):
        return max(first, second, key=lambda excerpt: len(excerpt.raw_frames))
    fade_frames = round(rng.uniform(0.05, 0.55) / spec.hop_s)
    if rng.random() < 0.6:
        onset, fractions = 0.0, np.full(fade_frames, rng.uniform(0.5, 0.75))
    else:
        onset, fractions = (
            fade_frames / 2,
            np.sin(np.pi / 2 * (np.arange(fade_frames) + 0.5) / fade_frames) ** 2,
        )
    fractions = np.append(fractions, np.ones(LOW_BAND_CONTEXT_FRAMES))[
        : min(len(first.raw_frames), len(second.raw_frames) - 1)
    ]
    start, overlap, onset = len(first.raw_frames) - len(fractions), len(fractions), min(onset, len(fractions))
    crossfade = mix_frames(first.raw_frames[start:], second.raw_frames[:overlap], fractions, spec)
    splice_mask = np.concatenate([first.splice_mask[:start], second.splice_mask])
    splice_mask[max(0, start - SPLICE_RADIUS_FRAMES) : start + SPLICE_RADIUS_FRAMES] = True
    return TrainingExcerpt(
        np.concatenate([first.raw_frames[:start], crossfade, second.raw_frames[overlap:]]),
        np.concatenate([first.target_mask[: start + int(onset)], second.target_mask[int(onset) :]]),
        np.concatenate([first.onsets, [start + onset], start + second.onsets]),
        splice_mask,
    )
