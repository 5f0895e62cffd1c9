"""The metric, the fusion of boxes, and blending them from files."""

import numpy as np
import pandas as pd
import pytest

import unshaken
from ensembling.boxes.cells import predicted_cells, read_predicted
from ensembling.boxes.fusion import fuse
from ensembling.boxes.pages import pages_of, tidied
from ensembling.boxes.reading_order import reading_order
from ensembling.errors import InputError
from ensembling.metrics import METRICS
from ensembling.metrics.point_f1 import best_cut
from tests.detection.pages import NAMES, TASK, boxes, same_pages, truth_of

F1 = METRICS["point_f1"]


def point(x, y, label=0, confidence=1):
    return x - 1, y - 1, x + 1, y + 1, label, confidence


def score(true, predicted):
    return F1.score(
        TASK, truth_of([boxes(*one) for one in true]), pages_of(boxes(*one) for one in predicted)
    )


BOX, WIDE = (1, 1, 11, 11, 0), (1, 1, 31, 11, 0)


@pytest.mark.parametrize(
    ("true", "predicted", "f1"),
    [
        ([[BOX]], [[point(3, 3)]], 1),
        ([[BOX], [BOX]], [[point(3, 3, label=1)], [point(3, 3)]], 2 / 4),
        *(([[BOX]], [[point(*edge)]], 0) for edge in ((1, 3), (11, 3), (3, 1), (3, 11))),
        ([[BOX]], [[point(3, 3), point(4, 4)]], 2 / 3),
        # The wide box comes first and takes the only point that the small one could have.
        ([[WIDE, BOX]], [[point(3, 3), point(20, 3)]], 2 / 4),
        ([[BOX, WIDE]], [[point(3, 3), point(20, 3)]], 1),
        ([[WIDE, BOX]], [[point(20, 3), point(3, 3)]], 1),
        ([[], [BOX]], [[], [point(3, 3)]], 1),
        ([[], [BOX], [BOX]], [[point(3, 3)], [], [point(3, 3)]], 2 / 4),
        ([[]], [[]], 0),
        ([[BOX]], [[point(3, 3)] * 1300], 2 / 1201),
    ],
)
def test_the_organisers_rule(true, predicted, f1):
    assert score(true, predicted) == pytest.approx(f1)


def slow_f1(true, predicted, cut):
    hits = mentions = 0
    for theirs, ours in zip(true, predicted, strict=True):
        left = [
            (round((a + c) / 2), round((b + d) / 2), n) for a, b, c, d, n, p in ours if p >= cut
        ]
        mentions += len(theirs) + len(left)
        for a, b, c, d, label, _ in theirs:
            inside = [one for one in left if a < one[0] < c and b < one[1] < d and one[2] == label]
            if inside:
                hits += 1
                left.remove(inside[0])
    return 2 * hits / mentions if hits else 0


def crowded(rng, n_pages):
    def page():
        corners = rng.integers(0, 12, (count := rng.integers(0, 9), 2))
        edges = np.hstack([corners, corners + rng.integers(1, 12, (count, 2))])
        return tidied(
            np.column_stack([edges, rng.integers(0, 2, count), rng.random(count).round(2)])
        )

    return pages_of(page() for _ in range(n_pages))


@pytest.mark.parametrize("seed", range(10))
def test_scores_resamplings_and_the_best_cut_equal_the_slow_ones(seed):
    rng = np.random.default_rng(seed)
    truth, predicted = truth_of(crowded(rng, 12)), crowded(rng, 12)
    tally, counts = (
        F1.tally(TASK, truth, F1.answers(TASK, predicted)),
        rng.integers(0, 3, (12, 1), np.uint8),
    )
    assert tally.score() == pytest.approx(slow_f1(truth.labels, predicted, 0.5))
    again = (pages.repeat(counts[:, 0]) for pages in (truth.labels, predicted))
    assert tally.resampled(counts)[0] == pytest.approx(slow_f1(*again, 0.5))
    best = max(slow_f1(truth.labels, predicted, cut / 100) for cut in range(1, 101))
    assert slow_f1(truth.labels, predicted, *best_cut(truth, predicted)) == pytest.approx(best)


def test_fusion_averages_places_and_confidences_and_votes_on_the_label():
    first = boxes((0, 0, 10, 10, 0, 0.9), (50, 50, 60, 60, 2, 0.8))
    second, third = boxes((2, 0, 12, 10, 1, 0.6)), boxes((2, 0, 12, 10, 1, 0.9))
    stack = np.stack([pages_of([one, boxes()]) for one in (first, second, third)])
    full, empty = fuse(np.array([0.25, 0.25, 0.5]), stack)
    left = round(2 * 0.6 / 0.825, 2)
    np.testing.assert_allclose(
        full, boxes((left, 0, left + 10, 10, 1, 0.6), (50, 50, 60, 60, 2, 0.2))
    )
    assert empty.shape == (0, 6)


def test_a_member_alone_is_unchanged_by_fusion_and_by_a_file():
    pages = pages_of(
        tidied(page * [*[1234.567] * 4, 1, 0.9876])
        for page in crowded(np.random.default_rng(0), 20)
    )
    assert same_pages(fuse(np.array([0.0, 1]), np.stack([pages[::-1], pages])), pages)
    frame = pd.DataFrame({"labels": predicted_cells(pages, NAMES)})
    assert same_pages(read_predicted(frame, "labels", "it", NAMES), pages)


def test_columns_are_read_from_the_right_and_a_parted_one_from_its_top():
    places = [
        (0.8, 0.1),
        (0.803, 0.2),
        (0.797, 0.7),
        (0.8, 0.8),
        (0.7, 0.05),
        (0.704, 0.15),
        (0.1, 0.1),
    ]
    shuffled = np.random.default_rng(0).permutation(len(places))
    page = boxes(*(point(1000 * x, 1000 * y) for x, y in places))
    assert shuffled[reading_order(page[shuffled], (1000, 1000))].tolist() == [*range(len(places))]
    assert len(reading_order(page[:0], (1000, 1000))) == 0


@pytest.fixture
def files(tmp_path):
    """Three members that err apart, and one of pure noise."""
    rng, ids = np.random.default_rng(0), [f"p{at}" for at in range(30)]
    grid = np.array(
        [(40 * x, 40 * y, 40 * x + 30, 40 * y + 30) for x in range(4) for y in range(5)]
    )
    true = [
        boxes(*np.column_stack([grid, rng.integers(0, 3, 20)]))[: 20 * (at > 0)] for at in range(30)
    ]
    cells = [
        " ".join(f"{NAMES[int(n)]} {a:g} {b:g} 30 30" for a, b, _, _, n, _ in page) for page in true
    ]
    pd.DataFrame({"id": ids, "labels": cells}).to_csv(tmp_path / "train.csv", index=False)

    def guess(page, wrong):
        page = page + np.pad(rng.normal(0, 2, (len(page), 4)), ((0, 0), (0, 2)))
        page[:, 4] = (
            page[:, 4] + (rng.random(len(page)) < wrong) * rng.integers(1, 3, len(page))
        ) % 3
        page[:, 5] = rng.uniform(0.6, 1, len(page))
        return tidied(page[rng.random(len(page)) > 0.1])

    (tmp_path / "oof").mkdir()
    for name, wrong in {"a": 0.15, "b": 0.15, "c": 0.15, "noise": 1}.items():
        cells = predicted_cells([guess(page, wrong) for page in true], NAMES)
        pd.DataFrame({"id": ids, "labels": cells})[::-1].to_csv(
            tmp_path / f"oof/{name}.csv", index=False
        )
    return {"oof": tmp_path / "oof", "target": tmp_path / "train.csv", "metric": "point_f1"}


def test_fused_files_beat_their_best_member_and_leave_out_noise(files, tmp_path):
    result = unshaken.blend(tmp_path / "out", method="all", **files)
    assert set(result.methods) == {"mean", "greedy", "bagged_greedy"}
    assert result.best_single + 0.05 < result.interval[0] < result.score < result.interval[1]
    assert set(unshaken.blend(tmp_path / "out", method="greedy", **files).members) == {
        "a",
        "b",
        "c",
    }
    assert len(unshaken.blend(tmp_path / "out", max_members=2, **files).members) <= 2
    assert (tmp_path / "out/report.html").read_text().count('<svg class="page"') == 4


@pytest.mark.parametrize(
    ("cell", "options", "words"),
    [
        ("U+3042 1 1 5 5 0.5", {"method": "cma_es"}, "cannot be blended by cma_es"),
        ("U+3042 1 1", {}, "a.csv, line 2: its 3 fields are not a multiple of 6"),
        ("U+3043 1 1 5 5 0.5", {}, r"'U\+3043' is not a training class"),
        ("U+3042 1 1 5 5 50", {}, "box 1 has a confidence outside 0 to 1"),
    ],
)
def test_mistakes_in_a_blend_of_boxes_are_named(cell, options, words, files, tmp_path):
    frame = pd.read_csv(files["oof"] / "a.csv")
    frame.loc[0, "labels"] = cell
    frame.to_csv(files["oof"] / "a.csv", index=False)
    with pytest.raises(InputError, match=words):
        unshaken.blend(tmp_path / "out", **files, **options)
