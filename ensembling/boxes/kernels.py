"""The greedy loops over a page's boxes. Import this where it is needed: Numba is slow to load."""

import numpy as np

from ensembling.kernels import Array, compiled


@compiled
def match(true: Array, points: Array, labels: Array, matched: Array) -> None:
    """Each true box in turn takes the first free point of its label that is strictly inside it.

    `matched` starts at -1, and gets the place of the box that took each point.
    """
    for box in range(len(true)):
        left, top, right, bottom, label = true[box, :5]
        for at in range(len(points)):
            is_inside = left < points[at, 0] < right and top < points[at, 1] < bottom
            if is_inside and matched[at] < 0 and labels[at] == label:
                matched[at] = box
                break


@compiled
def cluster(boxes: Array, weights: Array, members: Array, least: float, clusters: Array) -> None:
    """Each box in turn joins the cluster whose weighted mean it overlaps most, or starts one.

    A cluster takes one box from each member at most, and only at an IoU above `least`.
    """
    means, totals = np.empty((len(boxes), 4)), np.zeros(len(boxes))
    has_member, count = np.zeros((len(boxes), members.max() + 1), np.bool_), 0
    for at in range(len(boxes)):
        left, top, right, bottom = boxes[at, :4]
        best, most = count, least
        for other in range(count):
            width = min(right, means[other, 2]) - max(left, means[other, 0])
            height = min(bottom, means[other, 3]) - max(top, means[other, 1])
            if width > 0 and height > 0 and not has_member[other, members[at]]:
                theirs = (means[other, 2] - means[other, 0]) * (means[other, 3] - means[other, 1])
                iou = width * height / ((right - left) * (bottom - top) + theirs - width * height)
                if iou > most:
                    best, most = other, iou
        if best == count:
            means[best], count = boxes[at, :4], count + 1
        totals[best] += weights[at]
        for edge in range(4):
            means[best, edge] += weights[at] / totals[best] * (boxes[at, edge] - means[best, edge])
        has_member[best, members[at]], clusters[at] = True, best


@compiled
def suppress(boxes: Array, most: float, is_kept: Array) -> None:
    """Each box still kept drops the later ones that share over `most` of the smaller's area."""
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    for at in range(len(boxes)):
        if is_kept[at]:
            for other in range(at + 1, len(boxes)):
                width = min(boxes[at, 2], boxes[other, 2]) - max(boxes[at, 0], boxes[other, 0])
                height = min(boxes[at, 3], boxes[other, 3]) - max(boxes[at, 1], boxes[other, 1])
                if width > 0 and width * height > most * min(areas[at], areas[other]):
                    is_kept[other] = False
