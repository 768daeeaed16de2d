"""Faults of the route and of the recording. Each returns the modified input and a description."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np
from numpy.random import Generator

from tracksense.array_types import Float32Array
from tracksense.audio.labels import Label
from tracksense.audio.pcm import FULL_SCALE
from tracksense_model.surfaces.simulation.roads import (
    RoadSection,
    RoadSections,
    generate_ordinary_road,
    generate_track,
)
from tracksense_model.surfaces.simulation.signals import (
    RATE_HZ,
    count_samples,
    draw_log_uniform,
    filter_samples,
    generate_white_noise,
)

type RouteFault = Callable[[Generator, RoadSections], tuple[RoadSections, str]]
type RecordingFault = Callable[[Generator, Float32Array, list[Label]], tuple[Float32Array, str]]


def _choose_surface(rng: Generator, sections: RoadSections) -> tuple[int, RoadSection]:
    index = int(rng.integers(1, len(sections) - 1))
    return index, sections[index]


def _replace_section(sections: RoadSections, index: int, *replacements: RoadSection) -> RoadSections:
    return (*sections[:index], *replacements, *sections[index + 1 :])


def _skip_surface(rng: Generator, sections: RoadSections) -> tuple[RoadSections, str]:
    index, section = _choose_surface(rng, sections)
    if section.texture == "smooth" or rng.random() < 0.5:
        return _replace_section(sections, index), f"{section.name} was skipped"
    bypass = replace(section, name="road", texture="smooth")
    return _replace_section(sections, index, bypass), f"{section.name} was bypassed on asphalt"


def _swap_surfaces(rng: Generator, sections: RoadSections) -> tuple[RoadSections, str]:
    # Swapping two smooth sections would not be audible.
    pairs = [
        (first, second)
        for first, second in combinations(range(1, len(sections) - 1), 2)
        if not sections[first].texture == sections[second].texture == "smooth"
    ]
    first, second = pairs[rng.integers(len(pairs))]
    return _replace_section(
        _replace_section(sections, first, sections[second]), second, sections[first]
    ), f"{sections[first].name} and {sections[second].name} were swapped"


def _reverse_track(rng: Generator, sections: RoadSections) -> tuple[RoadSections, str]:
    return sections[::-1], "the track was driven in reverse order"


def _leave_track(rng: Generator, sections: RoadSections) -> tuple[RoadSections, str]:
    surface_count = len(sections) - 2
    driven_count = int(rng.integers(max(1, surface_count // 4), surface_count))
    exit_road = generate_ordinary_road(rng, rng.uniform(8, 25))
    return (
        *sections[: driven_count + 1],
        *exit_road,
    ), f"the car left the track after {sections[driven_count].name}"


def _insert_stop(rng: Generator, sections: RoadSections) -> tuple[RoadSections, str]:
    index, section = _choose_surface(rng, sections)
    section = replace(section, stop_s=rng.uniform(5, 60), stop_at=rng.uniform(0.1, 0.9))
    return _replace_section(
        sections, index, section
    ), f"the car stopped for {section.stop_s:.1f} s on {section.name}"


def _build_speed_fault(min_factor: float, max_factor: float) -> RouteFault:
    def scale_speed(rng: Generator, sections: RoadSections) -> tuple[RoadSections, str]:
        index, section = _choose_surface(rng, sections)
        section = replace(section, speed_factor=rng.uniform(min_factor, max_factor))
        return _replace_section(
            sections, index, section
        ), f"{section.name} was driven at {section.speed_factor:.2f} times its speed"

    return scale_speed


def _replace_track(rng: Generator, sections: RoadSections) -> tuple[RoadSections, str]:
    return (
        sections[0],
        *generate_track(rng, max(3, len(sections) - 2)),
        sections[-1],
    ), "another track was driven"


def _remove_track(rng: Generator, sections: RoadSections) -> tuple[RoadSections, str]:
    nominal_duration_s = sum(3.6 * section.length_m / section.speed_kmh for section in sections)
    return generate_ordinary_road(rng, nominal_duration_s), "only ordinary roads were driven"


ROUTE_FAULTS: dict[str, RouteFault] = {
    "skipped": _skip_surface,
    "wrong-order": _swap_surfaces,
    "reversed": _reverse_track,
    "unfinished": _leave_track,
    "stop": _insert_stop,
    "too-fast": _build_speed_fault(2, 2.6),
    "too-slow": _build_speed_fault(0.3, 0.45),
    "other-track": _replace_track,
    "no-track": _remove_track,
}


def _draw_track_sample_index(rng: Generator, labels: list[Label]) -> int:
    """Draw a sample index between the middle of the first surface and the start of the last."""
    return count_samples(rng.uniform((labels[1].start_s + labels[1].end_s) / 2, labels[-2].start_s))


def _truncate_recording(
    rng: Generator, samples: Float32Array, labels: list[Label]
) -> tuple[Float32Array, str]:
    end_index = _draw_track_sample_index(rng, labels)
    return samples[:end_index], f"the recording ended on the track, at {end_index / RATE_HZ:.1f} s"


def _clip_samples(rng: Generator, samples: Float32Array, labels: list[Label]) -> tuple[Float32Array, str]:
    clipped_fraction = draw_log_uniform(rng, 0.02, 0.25)
    ceiling = float(np.quantile(np.abs(samples[::16]), 1 - clipped_fraction))
    return (samples / np.float32(ceiling)).clip(-1, 1), f"{clipped_fraction:.0%} of the samples were clipped"


def _cover_microphone(rng: Generator, samples: Float32Array, labels: list[Label]) -> tuple[Float32Array, str]:
    start_index = 0 if rng.random() < 0.5 else _draw_track_sample_index(rng, labels)
    corner_hz, gain = rng.uniform(80, 250), draw_log_uniform(rng, 0.1, 0.5)
    filtered = filter_samples(samples, lambda hz: gain / (1 + np.square(hz / np.float32(corner_hz))))
    description = f"the microphone was covered from {start_index / RATE_HZ:.1f} s"
    return np.concatenate([samples[:start_index], filtered[start_index:]]), description


def _disconnect_microphone(
    rng: Generator, samples: Float32Array, labels: list[Label]
) -> tuple[Float32Array, str]:
    start_index = 0 if rng.random() < 0.5 else _draw_track_sample_index(rng, labels)
    converter_noise = (
        float(rng.choice([0, 1, 3])) / FULL_SCALE * generate_white_noise(rng, len(samples) - start_index)
    )
    description = f"the microphone gave no signal from {start_index / RATE_HZ:.1f} s"
    return np.concatenate([samples[:start_index], converter_noise]), description


def _drop_samples(rng: Generator, samples: Float32Array, labels: list[Label]) -> tuple[Float32Array, str]:
    """Zero one to three intervals, as the recorder does for lost audio to preserve the time axis."""
    with_gaps, start_indices = (
        samples.copy(),
        sorted(_draw_track_sample_index(rng, labels) for _ in range(rng.integers(1, 4))),
    )
    for start_index in start_indices:
        with_gaps[start_index : start_index + count_samples(draw_log_uniform(rng, 0.2, 3))] = 0
    return with_gaps, "audio was dropped at " + ", ".join(
        f"{start_index / RATE_HZ:.1f} s" for start_index in start_indices
    )


RECORDING_FAULTS: dict[str, RecordingFault] = {
    "cut-off": _truncate_recording,
    "clipping": _clip_samples,
    "covered": _cover_microphone,
    "dead": _disconnect_microphone,
    "dropped": _drop_samples,
}

FAULTS = (*ROUTE_FAULTS, *RECORDING_FAULTS)
