import numpy as np
import pytest

from tracksense.messages.results import Segment, SurfaceResult
from tracksense_model.surfaces.evaluation.metrics import compute_metrics, score_run, summarize_scores

TRUE_BOUNDARIES_S = (10, 20, 30)


def create_result(*spans, verdict="ok"):
    segments = [
        Segment(
            index=index,
            surface=f"s{index}",
            on_track=True,
            start_s=start_s,
            end_s=end_s,
            start_tolerance_s=0.35,
            confidence=1,
            level_dbfs=-20,
        )
        for index, start_s, end_s in spans
    ]
    return SurfaceResult(model="m", track="t", verdict=verdict, problems=[], segments=segments)


ACCURATE_RESULT = create_result((0, 0, 10.1), (1, 10.1, 19.7), (2, 19.7, 30.8), (3, 30.8, 40))


def test_metrics_match_a_worked_example():
    metrics = compute_metrics([(TRUE_BOUNDARIES_S, ACCURATE_RESULT)])
    assert metrics.mean_error_s == pytest.approx(0.4)
    assert metrics.found_worst_error_s == pytest.approx(0.8)
    assert metrics.within == pytest.approx({0.2: 1 / 3, 0.5: 2 / 3, 1.0: 1})
    assert metrics.within_tolerance == pytest.approx(2 / 3)
    assert metrics.chunk_accuracy == pytest.approx(38.8 / 40)
    assert metrics.chunk_f1 == pytest.approx(np.mean([20 / 20.1, 19.2 / 19.6, 20 / 21.1, 18.4 / 19.2]))
    assert (metrics.missing, metrics.ok_runs_beyond_limit) == (0, 0)


def test_omitted_surface_is_missing_and_shifts_no_other_boundary():
    score = score_run(
        TRUE_BOUNDARIES_S, create_result((0, 0, 10), (2, 20, 30), (3, 30, 40), verdict="suspect")
    )
    np.testing.assert_array_equal(score.errors_s, [np.nan, 0, 0])
    np.testing.assert_array_equal(score.confusion_s[1], [0, 0, 0, 0, 10])


def test_rejected_run_adds_the_cost_of_missing_boundaries():
    metrics = summarize_scores(
        [
            score_run(TRUE_BOUNDARIES_S, ACCURATE_RESULT, 40),
            score_run(TRUE_BOUNDARIES_S, create_result(verdict="rejected"), 40),
        ]
    )
    assert metrics.verdicts == {"ok": 1, "suspect": 0, "rejected": 1}
    assert (metrics.missing, metrics.boundaries) == (3, 6)
    assert metrics.mean_error_s == pytest.approx((0.4 + 5) / 2)
    assert metrics.found_mean_error_s == pytest.approx(0.4)
    assert metrics.within[1.0] == 0.5
    assert metrics.chunk_accuracy == pytest.approx(38.8 / 80)


def test_found_error_is_none_without_found_boundaries():
    assert (
        compute_metrics([(TRUE_BOUNDARIES_S, create_result(verdict="rejected"))]).found_mean_error_s is None
    )


def test_only_ok_runs_count_as_beyond_the_limit():
    spans = (0, 0, 12), (1, 12, 20), (2, 20, 30), (3, 30, 40)
    runs = [(TRUE_BOUNDARIES_S, create_result(*spans, verdict=verdict)) for verdict in ("ok", "suspect")]
    assert compute_metrics(runs).ok_runs_beyond_limit == 1
