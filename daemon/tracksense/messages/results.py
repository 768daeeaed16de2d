"""The result of a run, as subscribers receive it: the recorder's header, then the job's result."""

from typing import ClassVar, Literal

from pydantic import Field

from tracksense.messages.base import Message, RecorderMessage
from tracksense.messages.noise import Noise
from tracksense.messages.problems import Problem

Source = Literal["microphone", "file"]


class Recording(Message):
    """The audio that was analyzed."""

    name: str
    pcm_sha256: str = Field(
        description="Of the samples as mono little-endian 16-bit PCM, whatever the container."
    )


class RunHeader(Message):
    """The fields of a result that do not depend on the analysis."""

    schema_version: Literal[1] = Field(default=1, alias="schema")
    run_id: str
    recorder: str
    stream_id: str = Field(description="Identifies the outbox that numbered this message.")
    sequence: int = Field(description="Counts this topic's messages within `stream_id`, from 1.")
    source: Source
    vin: str | None = Field(description="Null if none was sent, or if it may have been another car's.")
    vin_age_s: float | None = Field(
        default=None,
        description="From the VIN's arrival to the first sample; negative if it arrived later.",
    )
    started_at: str | None = Field(
        description="UTC time of the first sample, in ISO 8601; null when it is not known."
    )
    clock_synced: bool
    duration_s: float
    recording: Recording


class JobResult(Message):
    """A job's analysis of one run."""

    topic: ClassVar[str]

    model: str = Field(description="The start of the model file's SHA-256.")
    problems: list[Problem]

    @property
    def is_recognized(self) -> bool:
        """Whether the audio contains the track or a click. By default, other audio is not uploaded."""
        raise NotImplementedError

    @property
    def overall_verdict(self) -> str:
        """One word for the whole run, as the status counts it."""
        raise NotImplementedError

    @property
    def is_ok(self) -> bool:
        return self.overall_verdict == "ok"

    def describe_verdict(self) -> str:
        """Return the overall verdict, for the log."""
        raise NotImplementedError


class Segment(Message):
    """One surface as it was driven. Times count samples from the start of the recording."""

    index: int = Field(description="The position in the track's order; 0 is the road before the track.")
    surface: str
    on_track: bool = Field(description="False for the road before and after the track.")
    start_s: float
    end_s: float
    start_tolerance_s: float = Field(
        description="With a probability of 90%, the true start is within this time of `start_s`."
    )
    confidence: float = Field(description="From 0 to 1.")
    level_dbfs: float
    noise_score: float | None = Field(
        default=None,
        description="For squeaks and rattles; 1 is the limit. Null off the track and if unknown.",
    )


Verdict = Literal["ok", "suspect", "rejected"]


class SurfaceResult(JobResult):
    """The time range of each surface in a run."""

    topic: ClassVar[str] = "segments"

    track: str
    verdict: Verdict = Field(
        description="`suspect` has segments that `problems` may affect; `rejected` has none."
    )
    segments: list[Segment] = Field(
        description="In the track's order. A surface that was not detected is omitted."
    )
    noise: Noise = Field(
        default=Noise(verdict="unknown", reason="The run was not analyzed for noise."),
        description="Whether the car squeaks or rattles. `verdict` is only about the segmentation.",
    )

    @property
    def is_recognized(self) -> bool:
        return bool(self.segments)

    @property
    def overall_verdict(self) -> str:
        return self.verdict

    def describe_verdict(self) -> str:
        return f"verdict: {self.verdict}, noise: {self.noise.verdict}"


class SegmentsMessage(SurfaceResult, RunHeader):
    """The message of the `segments` topic."""


class RecordingMessage(RecorderMessage):
    """The message of the `recording` topic: a run's audio was uploaded, or is lost."""

    run_id: str
    stream_id: str
    sequence: int
    recording: Recording
    url: str | None = Field(description="The address of the FLAC file; null if the audio is lost.")
    lost: str | None = Field(description="Why the audio is lost; null if it was uploaded.")
