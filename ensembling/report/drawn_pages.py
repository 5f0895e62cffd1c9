"""A few pages to draw with their boxes, labels and reading order."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ensembling.boxes.cells import shown_name
from ensembling.boxes.matching import MISSED, matches
from ensembling.boxes.pages import LABEL, centres, counts_of, joined
from ensembling.boxes.reading_order import columns_of
from ensembling.metrics.point_f1 import f1_of, page_terms
from ensembling.outcome import Outcome

_MOST_PAGES = 4


@dataclass(frozen=True)
class Mark:
    edges: list[float]
    label: str
    verdict: str


@dataclass(frozen=True)
class DrawnPage:
    name: str
    f1: float
    size: tuple[float, float]
    jpeg: str | None
    """In base64."""
    marks: list[Mark]
    columns: list[list[list[float]]]
    """The centres down each column, in the order of reading."""
    text_size: float


def drawn_pages(outcome: Outcome) -> list[DrawnPage]:
    """From the worst page to the best, among those with a true or a predicted box."""
    if outcome.problem.task.kind != "detection":
        return []
    true, given = outcome.problem.train.labels, outcome.answers
    scores = f1_of(page_terms(true, given))
    rows = np.flatnonzero(counts_of(true) + counts_of(given))
    rows = rows[np.argsort(scores[rows], kind="stable")]
    evenly = np.linspace(0, len(rows) - 1, min(len(rows), _MOST_PAGES)).round().astype(int)
    return [_drawn(outcome, row, float(scores[row])) for row in rows[evenly]]


def _drawn(outcome: Outcome, row: int, f1: float) -> DrawnPage:
    problem, given = outcome.problem, outcome.answers[row]
    name, true = problem.train.ids[row], problem.train.labels[row]
    matched = matches(true, given)
    unfound = np.delete(true, matched[matched != MISSED], axis=0)
    verdicts = ["missed"] * len(unfound) + ["wrong" if at == MISSED else "right" for at in matched]
    boxes, classes = joined([unfound, given]), problem.task.classes
    marks = [
        Mark(
            box[:LABEL].round(1).tolist(),
            shown_name(classes[int(box[LABEL])]) * (len(classes) > 1),
            verdict,
        )
        for box, verdict in zip(boxes, verdicts, strict=True)
    ]
    size, jpeg = tuple(1 + 1.05 * boxes[:, 2:4].max(axis=0)), None
    if problem.picture_of:
        pixels, size = problem.picture_of(name)
        file = io.BytesIO()
        Image.fromarray(pixels.transpose(1, 2, 0).squeeze()).save(file, "JPEG")
        jpeg = base64.b64encode(file.getvalue()).decode()
    places = centres(given)
    columns = [places[column].round(1).tolist() for column in columns_of(given, size)]
    text_size = 0.5 * float(np.median(boxes[:, 3] - boxes[:, 1]))
    return DrawnPage(name, f1, size, jpeg, marks, columns, text_size)
