from rich.text import Text

from support.surface_results import ABNORMAL_RESULT, SURFACE_NAMES, SUSPECT_RESULT
from tracksense.cli.segment_tables import format_segment_table


def test_table_shows_problems_and_boundary_errors():
    lines = Text.from_ansi(format_segment_table("run", SUSPECT_RESULT, (1.25, 2, 3))).plain.splitlines()
    assert lines[:2] == ["run: suspect (segmentation)", r"  stopped: Stopped on $\oops$."]
    assert lines[5].split() == [
        "1",
        SURFACE_NAMES[1],
        "1.00",
        "0.05",
        "2.00",
        "0.90",
        "-20.0",
        "-",
        "1.25",
        "-0.25",
    ]


def test_table_shows_the_noise_verdict_events_and_scores():
    lines = Text.from_ansi(format_segment_table("run", ABNORMAL_RESULT)).plain.splitlines()
    assert lines[2:4] == [
        "noise: abnormal (the car). The highest score is 2.50, and the limit is 1.",
        f"  {SURFACE_NAMES[2]}: 2.2 to 2.8 s, 3140 to 5040 Hz, 12 dB above normal",
    ]
    assert [line.split()[-1] for line in lines[4:]] == ["noise", "-", "0.30", "2.50", "-"]
