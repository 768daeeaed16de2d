"""Exports the result of a run in a file: as a result message, CSV, Audacity labels or one WAV per segment."""

import re
import uuid
from pathlib import Path

from pydantic import Field

from tracksense.analysis.file_analysis import FileRunResult
from tracksense.audio.files import copy_time_range
from tracksense.audio.labels import Label, format_audacity_labels
from tracksense.formatting import format_csv_rows, format_path
from tracksense.messages.results import Recording, Segment, SegmentsMessage, SurfaceResult

type SurfaceRun = FileRunResult[SurfaceResult]

SEGMENT_COLUMNS = tuple(name for name in Segment.model_fields if name != "noise_score")
# New columns go last, because programs may read the others by position.
CSV_COLUMNS = ("file", "run_start_s", "verdict", *SEGMENT_COLUMNS, "problems", "noise", "noise_score")
TIME_DECIMALS = 5  # finer than one sample
MAX_FILE_NAME_SURFACE_LENGTH = 40


class SplitMessage(SegmentsMessage):
    """The message of a run that was detected in a longer file."""

    offset_s: float = Field(description="The start of the run in the file. Other times are relative to it.")


def format_json(run: SurfaceRun, stream_id: str, sequence: int, *, include_offset: bool) -> str:
    """Return the message that the recorder would publish, as one line.

    `run_id` is derived from the model and the samples, so that repeating a command gives the same ID.
    """
    message = (SplitMessage if include_offset else SegmentsMessage).model_validate(
        {
            "run_id": str(uuid.uuid5(uuid.NAMESPACE_OID, run.result.model + run.pcm_sha256)),
            "recorder": "segment",
            "stream_id": stream_id,
            "sequence": sequence,
            "source": "file",
            "vin": None,
            "started_at": None,
            "clock_synced": False,
            "duration_s": round(run.duration_s, 3),
            "recording": Recording(name=format_path(run.path.name), pcm_sha256=run.pcm_sha256),
            "offset_s": round(run.offset_s, TIME_DECIMALS),
            **dict(run.result),
        }
    )
    return message.model_dump_json() + "\n"


def format_csv_header() -> str:
    return format_csv_rows([CSV_COLUMNS])


def format_csv(run: SurfaceRun) -> str:
    """Return one row per segment, in file time. A rejected run has one row with empty segment columns."""
    run_cells = {
        "file": format_path(run.path),
        "run_start_s": round(run.offset_s, TIME_DECIMALS),
        "verdict": run.result.verdict,
        "problems": " ".join(dict.fromkeys(problem.code for problem in run.result.problems)),
        "noise": run.result.noise.verdict,
    }
    rows = [run_cells | dict(segment) for segment in _shift_to_file_time(run)] or [run_cells]
    return format_csv_rows(map(row.get, CSV_COLUMNS) for row in rows)


def format_labels(run: SurfaceRun) -> str:
    """Return one Audacity label per segment, in file time."""
    return format_audacity_labels(
        Label(segment.start_s, segment.end_s, segment.surface) for segment in _shift_to_file_time(run)
    )


def write_segment_audio(run: SurfaceRun, output_directory: Path, stem: str) -> None:
    """Copy the audio of each segment to `output_directory/STEM-INDEX-SURFACE.wav`."""
    for segment in run.result.segments:
        surface = re.sub(r"[^\w-]+", "_", segment.surface)[:MAX_FILE_NAME_SURFACE_LENGTH]
        span = (run.offset_s + segment.start_s, run.offset_s + segment.end_s)
        copy_time_range(run.path, span, output_directory / f"{stem}-{segment.index:02d}-{surface}.wav")


def _shift_to_file_time(run: SurfaceRun) -> list[Segment]:
    """Return the segments with times relative to the start of the file, not the start of the run."""
    return [
        segment.model_copy(
            update={
                "start_s": round(run.offset_s + segment.start_s, TIME_DECIMALS),
                "end_s": round(run.offset_s + segment.end_s, TIME_DECIMALS),
            }
        )
        for segment in run.result.segments
    ]
