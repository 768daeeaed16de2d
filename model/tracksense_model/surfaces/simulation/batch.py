"""Validates the options of `tracksense simulate`, names the output files and writes them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tracksense.errors import UserError
from tracksense.parallel import map_parallel, track_progress
from tracksense_model.surfaces.simulation.faults import RECORDING_FAULTS, ROUTE_FAULTS
from tracksense_model.surfaces.simulation.files import write_blocks, write_run
from tracksense_model.surfaces.simulation.runs import simulate_run
from tracksense_model.surfaces.simulation.shifts import simulate_background, simulate_shift
from tracksense_model.surfaces.simulation.signals import count_samples

MAX_SHIFT_RUNS = 300  # keeps a shift below the WAV format's limit of 4 GiB, which is 27 hours


@dataclass(frozen=True, kw_only=True)
class SimulationOptions:
    output_directory: Path
    run_count: int
    seed: int
    track: str
    fault: str | None
    rattles: bool
    other_microphone: bool
    shift: bool
    background_minutes: float | None

    def __post_init__(self) -> None:
        if self.background_minutes and (self.shift or self.fault or self.rattles or self.other_microphone):
            raise UserError(
                "--background writes audio without runs; "
                "remove --shift, --fault, --rattles and --other-microphone"
            )
        if not self.shift:
            return
        if self.other_microphone:
            raise UserError("--shift cannot be combined with --other-microphone; remove one of them")
        if self.fault in RECORDING_FAULTS:
            raise UserError(
                f"--shift cannot be combined with --fault {self.fault}; "
                f"remove --shift, or choose one of: {', '.join(ROUTE_FAULTS)}"
            )
        if self.run_count > MAX_SHIFT_RUNS:
            raise UserError(
                f"--runs is {self.run_count}, but the limit with --shift is {MAX_SHIFT_RUNS}; "
                "write several shifts with different --seed values"
            )

    @property
    def file_stem(self) -> str:
        variant = [self.track, self.fault, "rattles" * self.rattles, "microphone" * self.other_microphone]
        return "-".join([*filter(None, variant), str(self.seed)])


def write_simulation(options: SimulationOptions) -> Iterator[Path]:
    """Write the audio and its labels or ground truth, and yield the path of each finished WAV file."""
    options.output_directory.mkdir(parents=True, exist_ok=True)
    if options.background_minutes:
        yield _write_background(options, 60 * options.background_minutes)
    elif options.shift:
        yield _write_shift(options)
    else:
        yield from map_parallel(partial(_write_single_run, options), range(options.run_count), "Simulating")


def _write_single_run(options: SimulationOptions, index: int) -> Path:
    path = options.output_directory / f"{options.file_stem}-{index:03d}.wav"
    run = simulate_run(
        options.track,
        options.seed,
        index,
        fault=options.fault,
        rattles=options.rattles,
        other_microphone=options.other_microphone,
    )
    write_run(path, run)
    return path


def _write_shift(options: SimulationOptions) -> Path:
    path = options.output_directory / f"shift-{options.file_stem}.wav"
    blocks = simulate_shift(
        options.track, options.seed, options.run_count, fault=options.fault, rattles=options.rattles
    )
    blocks = track_progress(blocks, "Simulating", options.run_count, lambda block: len(block.runs))
    write_blocks(path, blocks, options.fault)
    return path


def _write_background(options: SimulationOptions, duration_s: float) -> Path:
    path = options.output_directory / f"background-{options.seed}.wav"
    blocks = simulate_background(options.seed, duration_s)
    blocks = track_progress(blocks, "Simulating", count_samples(duration_s), lambda block: len(block.samples))
    write_blocks(path, blocks)
    return path
