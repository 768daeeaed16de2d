"""Verdicts and scores of connector locks, as text tables."""

from typing import TYPE_CHECKING

from tracksense.formatting import format_table

if TYPE_CHECKING:
    from tracksense.messages.lock_results import LockResult
    from tracksense_model.locks.evaluate import ClassificationCounts, Evaluation

PASSED_HEADINGS = ("locked, passed", "not locked, passed")


def format_verdicts(title: str, result: LockResult) -> str:
    rows = [["connector", "verdict", "P(locked)", "primary s", "secondary s"]]
    for connector in result.connectors:
        times_s = (connector.primary_s, connector.secondary_s)
        cells = ["-" if time_s is None else f"{time_s:.3f}" for time_s in times_s]
        rows.append([connector.name, connector.verdict, f"{connector.locked_probability:.3f}", *cells])
    state = "all locked" if result.all_locked else "NOT all locked"
    problems = "".join(f"  {problem.code}: {problem.message}\n" for problem in result.problems)
    return f"{title}: {state}, by {result.evidence.replace('_', ' ')}\n{problems}{format_table(rows, left=0)}"


def format_evaluation(evaluation: Evaluation) -> str:
    text = f"Model {evaluation.classifier.model_id}. Cycles scored: {evaluation.cycle_count}.\n"
    if evaluation.excluded_count:
        text += f"Cycles excluded because the model was trained on them: {evaluation.excluded_count}.\n"
    return f"{text}\n{format_scores(evaluation)}\n{format_confusion_matrix(evaluation)}"


def format_scores(evaluation: Evaluation) -> str:
    """Return a table with a row per method, and one with a row per connector for the deployed method."""
    rows = [["", "errors", "accuracy", "F1", *PASSED_HEADINGS]]
    for (evidence, method), counts in evaluation.counts.items():
        passed = _format_passed(counts)
        name = f"{evidence.replace('_', ' ')}, {'single clicks' if method == 'single' else 'whole cycle'}"
        rows.append([name, str(counts.error_count), f"{counts.accuracy:.3f}", f"{counts.f1:.3f}", *passed])
    connector_rows = [["connector", "clicks", *PASSED_HEADINGS]]
    for name, click_count in evaluation.classifier.card.click_counts.items():
        connector_rows.append([name, str(click_count), *_format_passed(evaluation.deployed_counts, name)])
    return f"{format_table(rows, left=0)}\n{format_table(connector_rows, left=0)}"


def _format_passed(counts: ClassificationCounts, connector: str | None = None) -> list[str]:
    pairs = (counts.count_passed(truly_locked=truth, connector=connector) for truth in (True, False))
    return [f"{passed} of {total}" for passed, total in pairs]


def format_confusion_matrix(evaluation: Evaluation) -> str:
    names, confusion = evaluation.classifier.class_names, evaluation.deployed_counts.confusion
    rows = [["true \\ predicted", *(str(number) for number, _ in enumerate(names, 1)), "no peak"]]
    for number, (name, counts) in enumerate(zip(names, confusion, strict=True), 1):
        rows.append([f"{number} {name}", *map(str, counts)])
    return format_table(rows, left=0)
