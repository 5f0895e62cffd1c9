"""Weighted box fusion (Solovyev and others, 2021), with a vote on each fused box's label."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembling.boxes.pages import (
    CONFIDENCE,
    LABEL,
    NO_BOXES,
    Boxes,
    Pages,
    counts_of,
    joined,
    pages_of,
    tidied,
)

_LEAST_IOU = 0.35
"""Lower than the paper's 0.55, since two good boxes round a thin stroke can overlap little."""
_LEAST_WEIGHT = 1e-9


@dataclass(frozen=True)
class Votes:
    """What the members say of one page: a candidate for each label given to each cluster."""

    candidates: Boxes
    """The surest first. Their confidence is the weighted mean of the members'."""
    clusters: NDArray[np.int64]
    confidences: NDArray[np.float64]
    """(members, candidates), with 0 where a member did not say so."""

    @classmethod
    def of(cls, by_member: Pages, weights: NDArray[Any]) -> Votes:
        from ensembling.boxes.kernels import cluster

        members = np.repeat(np.arange(len(by_member)), counts_of(by_member))
        if not len(boxes := joined(by_member)):
            return cls(NO_BOXES, members, np.empty((len(by_member), 0)))
        pulls = np.maximum(weights[members] * boxes[:, CONFIDENCE], _LEAST_WEIGHT)
        order = np.argsort(-pulls, kind="stable")
        boxes, members, pulls = boxes[order], members[order], pulls[order]
        clusters = np.empty(len(boxes), np.int64)
        cluster(boxes, pulls, members, _LEAST_IOU, clusters)
        sums = np.stack([np.bincount(clusters, pulls * edge) for edge in boxes.T[:LABEL]], axis=1)
        edges = sums / np.bincount(clusters, pulls)[:, None]

        n_labels = int(boxes[:, LABEL].max()) + 1
        keys, places = np.unique(
            clusters * n_labels + boxes[:, LABEL].astype(int), return_inverse=True
        )
        confidences = np.zeros((len(by_member), len(keys)))
        confidences[members, places] = boxes[:, CONFIDENCE]
        owners, labels = np.divmod(keys, n_labels)
        candidates = np.column_stack([edges[owners], labels, weights @ confidences])
        order = np.argsort(-candidates[:, CONFIDENCE], kind="stable")
        return cls(candidates[order], owners[order], confidences[:, order])

    def winners(self) -> Boxes:
        return tidied(self.candidates[np.unique(self.clusters, return_index=True)[1]])


def fuse(weights: NDArray[Any], stack: Pages) -> Pages:
    """From (members, rows), with weights that sum to one. One member alone stays as it is."""
    used = np.flatnonzero(weights)
    return pages_of(Votes.of(page, weights[used]).winners() for page in stack[used].T)
