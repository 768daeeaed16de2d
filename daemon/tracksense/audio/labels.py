"""Labels of a recording, and Audacity's text format for them. `tracksense_model.labels` reads them."""

from collections.abc import Iterable
from dataclasses import dataclass

DRAFT_SUFFIX = ".draft.txt"  # labels that a model wrote and nobody has corrected; never used for training


@dataclass(frozen=True)
class Label:
    """A named region of a recording, or a point if `end_s` equals `start_s`."""

    start_s: float
    end_s: float
    name: str
    line: int = 0  # the line number in the label file, from 1; 0 if the label was not read from a file


def format_audacity_labels(labels: Iterable[Label]) -> str:
    """Return one line for each label: start, end and name, separated by tabs and never quoted."""
    return "".join(f"{label.start_s:.6f}\t{label.end_s:.6f}\t{label.name}\n" for label in labels)
