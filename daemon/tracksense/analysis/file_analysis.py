"""Analyzes a file with the same jobs and run detectors as the recorder."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tracksense.analysis.protocols import DetectorEvent, Model, RunEndDetected, RunSamples, RunStartDetected
from tracksense.analysis.run_analysis import RunAnalysis
from tracksense.array_types import Float32Array
from tracksense.audio.channels import describe_wrong_channel
from tracksense.audio.files import read_blocks, read_info
from tracksense.errors import UserError
from tracksense.limits import MAX_RUN_S
from tracksense.messages.problems import Problem, ProblemCode
from tracksense.messages.results import JobResult


@dataclass(frozen=True)
class FileRunResult[ResultT: JobResult]:
    """A run in a file. The times in `result` are relative to `offset_s`."""

    path: Path
    offset_s: float
    duration_s: float
    pcm_sha256: str
    result: ResultT


def analyze_file(
    model: Model, path: Path, problems: Sequence[Problem] = (), *, channel: int = 1
) -> FileRunResult[Any]:
    """Analyze a whole file as one run, in constant memory. `problems` are passed to `Job.finish`."""
    info = read_info(path)
    if info.duration_s > MAX_RUN_S:
        raise UserError(
            f"{path}: the duration is {info.duration_s:.0f} s, but the limit for one run is {MAX_RUN_S} s; "
            "use `tracksense segment --split` to detect the runs in a long file"
        )
    analysis = RunAnalysis(model.create_job(), model.rate_hz)
    analysis.push_file(path, channel=channel)
    run = _finish_run(analysis, path, 0.0, problems, is_truncated=info.truncated)
    if run.result.problems and (hint := describe_wrong_channel(path, channel)):
        return replace(run, result=_append_hint(run.result, hint))
    return run


def split_file(
    model: Model,
    path: Path,
    *,
    channel: int = 1,
    wrap_blocks: Callable[[Iterator[Float32Array]], Iterable[Float32Array]] = iter,
) -> Iterator[FileRunResult[Any]]:
    """Detect the runs in a file of any length, and yield the result of each when it ends.

    The audio blocks pass through `wrap_blocks`, which can show a progress bar.
    """
    detector = model.create_run_detector()
    if detector is None:
        raise UserError(f"{path}: this model cannot detect runs; train a model with the default recipe")
    info = read_info(path)

    def iterate_events() -> Iterator[tuple[DetectorEvent, bool]]:
        for block in wrap_blocks(read_blocks(path, model.rate_hz, channel=channel)):
            yield from ((event, False) for event in detector.push(block))
        yield from ((event, True) for event in detector.finish())

    for event, is_end_of_file in iterate_events():
        match event:
            case RunStartDetected(start_sample):
                analysis = RunAnalysis(model.create_job(), model.rate_hz)
                offset_s = start_sample / model.rate_hz
            case RunSamples(samples):
                analysis.push(samples)
            case RunEndDetected():
                yield _finish_run(
                    analysis, path, offset_s, (), is_truncated=is_end_of_file and info.truncated
                )


def _append_hint(result: JobResult, hint: str) -> JobResult:
    *problems, last = result.problems
    problems.append(last.model_copy(update={"message": f"{last.message} In this file, {hint}."}))
    return result.model_copy(update={"problems": problems})


def _finish_run(
    analysis: RunAnalysis, path: Path, offset_s: float, problems: Sequence[Problem], *, is_truncated: bool
) -> FileRunResult[Any]:
    if is_truncated:
        message = "The file ends before the end of its audio stream. Copy it again from its source."
        end_s = round(analysis.duration_s, 3)
        problems = [*problems, Problem(code=ProblemCode.TRUNCATED, start_s=end_s, message=message)]
    return FileRunResult(path, offset_s, analysis.duration_s, analysis.pcm_sha256, analysis.finish(problems))
