"""Surface results whose names are unsafe in spreadsheets, paths, HTML and TeX."""

import numpy as np
import soundfile

from tracksense.analysis.file_analysis import FileRunResult
from tracksense.messages.noise import Noise, NoiseEvent
from tracksense.messages.problems import Problem, ProblemCode
from tracksense.messages.results import Segment, SurfaceResult

SURFACE_NAMES = ["before", '=cmd|"a",b', "../../<script>x</script>", r"$\oops$"]
SUSPECT_RESULT = SurfaceResult(
    model="m",
    track="t",
    verdict="suspect",
    problems=[Problem(code=ProblemCode.STOPPED, start_s=1, end_s=1.5, message=r"Stopped on $\oops$.")],
    segments=[
        Segment(
            index=index,
            surface=name,
            on_track=index > 0,
            start_s=index,
            end_s=index + 1,
            start_tolerance_s=0.05,
            confidence=0.9,
            level_dbfs=-20,
        )
        for index, name in enumerate(SURFACE_NAMES)
    ],
)
REJECTED_RESULT = SUSPECT_RESULT.model_copy(update={"verdict": "rejected", "segments": []})
EVENT = NoiseEvent(
    surface=SURFACE_NAMES[2], start_s=2.2, end_s=2.8, low_hz=3140, high_hz=5040, excess_db=12, score=2.5
)
ABNORMAL_RESULT = SUSPECT_RESULT.model_copy(
    update={
        "noise": Noise(verdict="abnormal", score=2.5, events=[EVENT]),
        "segments": [
            segment.model_copy(update={"noise_score": score})
            for segment, score in zip(SUSPECT_RESULT.segments, [None, 0.3, 2.5, None], strict=True)
        ],
    }
)


def create_run(directory, result=SUSPECT_RESULT):
    """Write 6 s of noise to `run.wav`, and return a run that covers its last 4 s."""
    soundfile.write(directory / "run.wav", np.random.default_rng(0).normal(0, 0.1, 48_000), 8000)
    return FileRunResult(directory / "run.wav", offset_s=2.0, duration_s=4.0, pcm_sha256="abc", result=result)
