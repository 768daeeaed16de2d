"""Segments a batch of files, and writes the plots, reports, audio and draft labels that are requested."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from pathlib import Path

from tracksense.analysis.file_analysis import analyze_file, split_file
from tracksense.array_types import Float32Array
from tracksense.audio.channels import describe_wrong_channel
from tracksense.audio.files import read_info
from tracksense.audio.labels import DRAFT_SUFFIX
from tracksense.errors import UserError
from tracksense.formatting import format_path
from tracksense.limits import TRACK_RATE_HZ
from tracksense.parallel import map_parallel, track_progress
from tracksense.surfaces.export import SurfaceRun, format_labels, write_segment_audio
from tracksense.surfaces.model import SurfaceModel

# Sending a task to a worker costs about 5% of analyzing one run, so fast tasks are sent in chunks.
MAX_CHUNK_SIZE = 12

# Call this before `map_parallel`, so that the forked workers inherit the model.
load_cached_model = cache(SurfaceModel)


@dataclass(frozen=True)
class SegmentOptions:
    model_path: Path
    channel: int = 1
    split: bool = False  # detect the runs in each file; otherwise each file is one run
    plot: bool = False  # write a plot beside each file
    plot_directory: Path | None = None  # write the plots here; implies `plot`
    cut_directory: Path | None = None  # write the audio of each segment here
    draft: bool = False  # write draft labels beside each file
    report_directory: Path | None = None  # write an HTML page for each run here


@dataclass(frozen=True)
class DiagnosticMessage:
    """A line for standard error."""

    text: str
    is_error: bool = False


type FileOutput = SurfaceRun | DiagnosticMessage


def segment_files(paths: Sequence[Path], options: SegmentOptions) -> Iterator[FileOutput]:
    """Return an iterator over the runs and diagnostics of each file, in the order of `paths`.

    An error in one file becomes a `DiagnosticMessage`, so that the other files are still processed.

    Raises
    ------
    UserError
        Before any file is read, if the model cannot be loaded or two files would have the same output path.
    """
    load_cached_model(options.model_path)
    directories = list(
        filter(None, (options.cut_directory, options.plot_directory, options.report_directory))
    )
    for directory in directories:
        _require_unique_stems(paths, directory)
        directory.mkdir(parents=True, exist_ok=True)
    if len(paths) == 1:
        return _segment_file(paths[0], options, show_progress=True)
    is_slow = options.split or options.plot or directories
    collect = partial(_collect_outputs, options=options)
    return chain.from_iterable(map_parallel(collect, paths, "Segmenting", 1 if is_slow else MAX_CHUNK_SIZE))


def format_title(run: SurfaceRun, *, include_offset: bool) -> str:
    time_range = f", run from {run.offset_s:.2f} s to {run.offset_s + run.duration_s:.2f} s"
    return format_path(run.path) + (time_range if include_offset else "")


def write_draft(run: SurfaceRun) -> DiagnosticMessage:
    """Write the segments as labels beside the recording. An existing draft is never overwritten."""
    if not run.result.segments:
        return DiagnosticMessage(f"{run.path}: no draft was written, because the run was rejected")
    path = run.path.with_suffix(DRAFT_SUFFIX)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(format_labels(run))
    except FileExistsError:
        return DiagnosticMessage(f"Kept {path}, which may contain corrections; delete it to get a new draft")
    return DiagnosticMessage(f"Wrote {path}; correct it in Audacity and export it as {run.path.stem}.txt")


def _require_unique_stems(paths: Sequence[Path], output_directory: Path) -> None:
    path_by_stem: dict[str, Path] = {}
    for path in paths:
        if (first := path_by_stem.setdefault(path.stem.casefold(), path)) != path:
            raise UserError(
                f"the outputs of {first} and {path} would overwrite each other in {output_directory}; "
                "rename one of the recordings"
            )


def _collect_outputs(path: Path, options: SegmentOptions) -> list[FileOutput]:
    """A worker process returns a list, because a generator cannot be pickled."""
    return list(_segment_file(path, options, show_progress=False))


def _segment_file(path: Path, options: SegmentOptions, *, show_progress: bool) -> Iterator[FileOutput]:
    try:
        if options.split:
            yield from _segment_long_file(path, options, show_progress=show_progress)
        else:
            run = analyze_file(load_cached_model(options.model_path), path, channel=options.channel)
            yield run
            yield from _write_outputs(run, path.stem, options)
    except UserError as error:
        yield DiagnosticMessage(str(error), is_error=True)


def _segment_long_file(path: Path, options: SegmentOptions, *, show_progress: bool) -> Iterator[FileOutput]:
    info = read_info(path)

    def track_blocks(blocks: Iterator[Float32Array]) -> Iterable[Float32Array]:
        sample_count = info.duration_s * TRACK_RATE_HZ
        return track_progress(blocks, "Detecting runs", sample_count, len) if show_progress else blocks

    model, run_count = load_cached_model(options.model_path), 0
    for run in split_file(model, path, channel=options.channel, wrap_blocks=track_blocks):
        run_count += 1
        yield run
        yield from _write_outputs(run, f"{path.stem}-run{run_count:03d}", options)
    warning = "; the file is truncated, so later runs may be missing" if info.truncated else ""
    if not run_count and (hint := describe_wrong_channel(path, options.channel)):
        warning += f"; {hint}"
    yield DiagnosticMessage(f"{path}: {run_count} {'run' if run_count == 1 else 'runs'} found{warning}")


def _write_outputs(run: SurfaceRun, stem: str, options: SegmentOptions) -> Iterator[DiagnosticMessage]:
    try:
        if options.cut_directory:
            write_segment_audio(run, options.cut_directory, stem)
        if options.draft:
            yield write_draft(run)
        if options.plot or options.plot_directory:
            yield _write_plot(run, stem, options)
        if options.report_directory:
            yield _write_report(run, options.report_directory / f"{stem}.html", options)
    except OSError as error:
        yield DiagnosticMessage(
            f"{error.filename or stem}: cannot write the file ({error.strerror}); "
            "check the free space and the permissions",
            is_error=True,
        )


def _write_plot(run: SurfaceRun, stem: str, options: SegmentOptions) -> DiagnosticMessage:
    from tracksense.surfaces.plot import plot_run  # importing matplotlib takes longer than analyzing a run

    path = (options.plot_directory or run.path.parent) / f"{stem}.segments.png"
    title = Path(format_title(run, include_offset=options.split)).name
    span = (run.offset_s, run.offset_s + run.duration_s)
    plot_run(run.path, run.result, title, channel=options.channel, span=span).savefig(path)
    return DiagnosticMessage(f"Wrote {path}")


def _write_report(run: SurfaceRun, path: Path, options: SegmentOptions) -> DiagnosticMessage:
    from tracksense.surfaces.run_report import render_run_report  # imports matplotlib

    title = Path(format_title(run, include_offset=options.split)).name
    path.write_text(render_run_report(run, title, channel=options.channel), encoding="utf-8")
    return DiagnosticMessage(f"Wrote {path}")
