"""The problems that the recorder adds to a result of either job."""

from tracksense.messages.problems import Problem, ProblemCode

MESSAGES = {
    ProblemCode.INTERRUPTED: "The recorder stopped or lost power before the run ended.",
    ProblemCode.DROPPED_AUDIO: "Audio was lost here. It was replaced by silence, so later times are correct.",
    ProblemCode.TOO_LONG: "The run was not stopped, so it was ended after recorder.max_run_s seconds.",
    ProblemCode.MICROPHONE_LOST: "The microphone stopped delivering audio during the run; check its cable.",
    ProblemCode.TRUNCATED: "The file contains less audio than its header states; copy it again.",
    ProblemCode.NON_FINITE: "The audio contains NaN or infinite samples.",
    ProblemCode.WRONG_SAMPLE_RATE: (
        "The microphone's sample clock is wrong, so all times are wrong; see `tracksense status`."
    ),
    ProblemCode.REPEATED_AUDIO: "The sound driver repeated earlier samples here, so audio was lost.",
    ProblemCode.LOW_LEVEL: "The microphone's level is too low to analyze; see `tracksense status`.",
    ProblemCode.REBUILT: (
        "The stored result was damaged, so the recording was analyzed again. "
        "The VIN, the start time and any capture faults are unknown."
    ),
    ProblemCode.ANALYSIS_FAILED: (
        "The recording could not be analyzed. It is in set-aside/ on the recorder, "
        "and the cause is in the recorder's log."
    ),
}


def create_problem(code: ProblemCode, start_s: float | None = None, end_s: float | None = None) -> Problem:
    return Problem(code=code, start_s=start_s, end_s=end_s, message=MESSAGES[code])
