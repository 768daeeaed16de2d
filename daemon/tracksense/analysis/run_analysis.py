"""Feeds one run to a job. Live capture, recovery and file analysis all use this class."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tracksense.analysis.protocols import Job
from tracksense.array_types import Float32Array
from tracksense.audio.files import read_blocks
from tracksense.audio.pcm import PcmHash
from tracksense.messages.problems import Problem
from tracksense.messages.results import JobResult


class RunAnalysis:
    """A job, with the duration and the PCM hash of the audio that it has received.

    Parameters
    ----------
    job
        A job that has received no samples yet.
    rate_hz
        The sample rate that `job` takes.
    """

    def __init__(self, job: Job, rate_hz: int) -> None:
        self._job = job
        self._rate_hz = rate_hz
        self._pcm_hash = PcmHash()
        self._sample_count = 0

    @property
    def duration_s(self) -> float:
        return self._sample_count / self._rate_hz

    @property
    def pcm_sha256(self) -> str:
        return self._pcm_hash.hexdigest()

    def push(self, samples: Float32Array) -> None:
        """Hash and analyze the next samples of the run.

        Parameters
        ----------
        samples : float32, shape (sample_count,)
            Mono, in [-1, 1], at `rate_hz`.
        """
        self._pcm_hash.push(samples)
        self._feed_job(samples)

    def push_file(self, path: Path, *, channel: int = 1, on_block: Callable[[], None] = lambda: None) -> None:
        """Analyze one channel of a file in constant memory, calling `on_block` after each block.

        Raises
        ------
        UserError
            If the file cannot be decoded. The blocks before the error have been analyzed.
        """
        for samples in read_blocks(path, self._rate_hz, channel=channel, pcm_hash=self._pcm_hash):
            self._feed_job(samples)
            on_block()

    def finish(self, problems: Sequence[Problem] = ()) -> JobResult:
        """Return the job's result. `problems` are faults that only the caller knows, such as a power cut."""
        return self._job.finish(problems)

    def _feed_job(self, samples: Float32Array) -> None:
        self._sample_count += len(samples)
        self._job.push(samples)
