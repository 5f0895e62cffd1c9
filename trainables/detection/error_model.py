"""What a detector gets wrong, measured, and true pages corrupted in the same ways."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembling.boxes.matching import MISSED, matches
from ensembling.boxes.pages import CONFIDENCE, LABEL, Boxes, Pages, centres, joined
from ensembling.boxes.reading_order import reading_order

NONE = -1
_PRIOR_BOXES = 10
"""A class's own rates count as much as those of all classes once it has this many boxes."""
_WIDER = 1.2
_MOST_RAISED = 3

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Corrupted:
    """Characters in reading order. Places are parts of the page's width and height."""

    labels: NDArray[np.int64]
    confidences: Floats
    places: Floats
    true_labels: NDArray[np.int64]
    """`NONE` for a false one."""
    shifts: Floats
    """To the true place."""
    missed_labels: NDArray[np.int64]
    """Of the character that was dropped just after each, or `NONE`."""
    missed_offsets: Floats


class ErrorModel:
    def __init__(self, true: Pages, found: Pages, sizes: Floats, n_classes: int) -> None:
        """Boxes are matched by their place alone, so a wrong label is one error and not two."""
        matched = [matches(*page, by_label=False) for page in zip(true, found, strict=True)]
        is_real = np.concatenate(matched) != MISSED
        theirs = joined(page[at[at != MISSED]] for page, at in zip(true, matched, strict=True))
        boxes = joined(found)
        real, false = boxes[is_real], boxes[~is_real]
        meant, given, every = (one[:, LABEL].astype(int) for one in (theirs, real, joined(true)))
        is_wrong = meant != given

        def rates(cases: NDArray[Any], among: NDArray[Any]) -> Floats:
            counts, totals = (np.bincount(one, minlength=n_classes) for one in (cases, among))
            usual = len(cases) / max(1, len(among))
            return np.asarray((counts + _PRIOR_BOXES * usual) / (totals + _PRIOR_BOXES))

        self.miss_rates = 1 - rates(meant, every)
        self.wrong_rates = rates(meant[is_wrong], meant)
        self.confusions = np.column_stack([meant, given])[is_wrong]
        """The confusion matrix off its diagonal, as a row for each mistake."""
        self.false_labels = false[:, LABEL].astype(int)
        self.false_a_page = len(false) / len(found)
        page_sizes = np.repeat(sizes, [len(page) for page in found], axis=0)[is_real]
        self.shift = _normal((centres(real) - centres(theirs)) / page_sizes)
        kinds = real[~is_wrong], real[is_wrong], false
        self.confidence = np.array([_normal(kind[:, CONFIDENCE]) for kind in kinds])
        """The mean and the spread for right, wrong and false boxes."""

    def corrupt(self, true: Boxes, size: Floats, rng: np.random.Generator) -> Corrupted:
        labels, places = true[:, LABEL].astype(np.int64), centres(true) / size
        n_false = rng.poisson(self.false_a_page)
        is_real = np.arange(len(labels) + n_false) < len(labels)
        labels = np.concatenate([labels, rng.choice(self.false_labels, n_false)])
        places = np.concatenate([places, rng.random((n_false, 2))])
        seen = places + rng.normal(*self.shift, places.shape)
        half = np.median(true[:, 2:4] - true[:, :2], axis=0) / 2 if len(true) else 0
        order = reading_order(np.hstack([seen * size - half, seen * size + half]), size)
        labels, places, seen, is_real = labels[order], places[order], seen[order], is_real[order]

        present, classes = np.unique(labels, return_inverse=True)
        n_classes = len(present)
        raised = np.where(rng.random(n_classes) < 0.5, rng.uniform(1, _MOST_RAISED, n_classes), 1)
        is_missed = is_real & (rng.random(len(labels)) < self.miss_rates[labels] * raised[classes])
        given = labels.copy()
        for at in np.flatnonzero(is_real & (rng.random(len(labels)) < self.wrong_rates[labels])):
            given[at] = self._mistaken_for(labels[at], rng)
        mean, spread = self.confidence[np.where(is_real, given != labels, 2)].T
        confidences = rng.normal(mean, spread * np.where(is_real, _WIDER, 1)).clip(0, 1)

        kept, precedes_a_miss = ~is_missed, np.append(is_missed[1:], False)[: len(labels)]
        return Corrupted(
            given[kept],
            confidences[kept],
            seen[kept],
            np.where(is_real, labels, NONE)[kept],
            ((places - seen) * is_real[:, None])[kept],
            np.where(precedes_a_miss, np.roll(labels, -1), NONE)[kept],
            ((np.roll(places, -1, axis=0) - seen) * precedes_a_miss[:, None])[kept],
        )

    def _mistaken_for(self, label: int, rng: np.random.Generator) -> int:
        """One of the class's own mistakes, the likelier the more it has, or else anyone's."""
        own = self.confusions[self.confusions[:, 0] == label]
        mistakes = own if rng.random() * (len(own) + 1) > 1 else self.confusions
        return int(mistakes[rng.integers(len(mistakes)), 1])


def _normal(values: Floats) -> tuple[Any, Any]:
    """The mean and the spread down the first axis, which are 0 where there are no values."""
    values = values if len(values) else np.zeros((1, *values.shape[1:]))
    return values.mean(axis=0), values.std(axis=0)
