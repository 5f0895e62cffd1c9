"""The detector's and the corrector's parts, against the published sizes and slow versions."""

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from ensembling.boxes.pages import pages_of
from platform.spec import load_search
from tests.detection.pages import TASK, boxes
from trainables.batches import Lesson
from trainables.data.layout import Layout
from trainables.detection.anchors import Anchors, fit_sizes
from trainables.detection.classifier import NOTHING, ClassifierModel, owners_of
from trainables.detection.correcting import cross_fitted_f1
from trainables.detection.corrector import CorrectorModel
from trainables.detection.detector import suppressed
from trainables.detection.error_model import NONE, ErrorModel
from trainables.detection.language_models import DESIGNS
from trainables.detection.proposer import ProposerModel
from trainables.detection.settings import Corrector, FasterRcnnSettings
from trainables.families.base import Context
from trainables.stepping import Phase, Stepper


def layout(side, channels=3):
    return Layout(kind="image", shape=(channels, side, side), is_boxed=True, original_size=True)


def published():
    (space,) = load_search("full/kuzushiji", [], {}).spaces
    return space.settings(space.default())


def test_the_backbones_have_the_published_sizes(monkeypatch):
    monkeypatch.setattr("trainables.team.device", lambda: torch.device("meta"))
    with torch.device("meta"):
        proposer = ProposerModel(published(), layout(512))
        classifier = ClassifierModel(published(), layout(512), torch.arange(4000))
        for model, channels, width in ((proposer, 3, 128), (classifier, 1, 190)):
            features, shapes = torch.empty(1, channels, 512, 512), []
            for stage in (backbone := model.network.backbone):
                shapes.append((features := stage(features)).shape[1:3])
            assert shapes == [(width, 512), *((width * 2**n, 512 // 2**n) for n in range(4))]
            assert ([len(stage) for stage in backbone][1:], backbone.stride) == ([3, 4, 6, 3], 8)
            assert [one.p for one in backbone.modules() if type(one) is torch.nn.Dropout2d] == [
                0.5
            ] * 16
        assert proposer(torch.empty(1, 3, 512, 512), None).shape == (1, 64, 64, 9, 2 + 4)
    assert [one.shape for one in classifier.network.head.parameters()][::2] == [
        (2048, 6080),
        (4001, 2048),
    ]


@pytest.mark.parametrize(
    "name", ["kuzushiji", pytest.param("full/kuzushiji", marks=pytest.mark.slow)]
)
def test_each_shipped_choice_takes_a_step_that_moves_the_weights(name):
    (space,), small, classes = load_search(name, [], {}).spaces, layout(32), torch.arange(3)
    for settings in dict.fromkeys(space.landmarks()):
        space.family.check(settings, Context(small, TASK), has_test_rows=True)
        models = {
            settings.proposer: ProposerModel(settings, small),
            settings.classifier: ClassifierModel(settings, small, classes),
        }
        if settings.corrector.epochs:
            models[settings.corrector] = CorrectorModel(settings.corrector, classes)
        for own, model in models.items():
            before = (first := next(model.parameters())).clone()
            step = Stepper(model, model, Phase(None, model.target.loss, 1, 2, own, 0), "float32")
            assert step(Lesson(*model.stand_in(2), torch.ones(2)), own.learning_rate).isfinite()
            assert not torch.equal(first, before)


def random_boxes(count):
    corners = torch.rand(count, 2) * 50
    return torch.cat([corners, corners + 2 + torch.rand(count, 2) * 20], dim=1)


@pytest.mark.parametrize("seed", range(5))
def test_anchors_claim_boxes_as_the_slow_rule_does(seed):
    torch.manual_seed(seed)
    anchors, true = Anchors(torch.tensor([[6.0, 9], [17, 12]]), 8, 8), random_boxes(6)
    assert anchors.centres[:3].tolist() == [[4, 4], [4, 4], [12, 4]]
    iou = box_iou(true, anchors.moved_by(torch.zeros(4)))
    torch.testing.assert_close(anchors.iou(true), iou)
    claimed, is_positive, counts = anchors.claim(torch.cat([true, torch.zeros(2, 4)]), 0.5, 0.3)
    best = anchors.iou(true).argmax(dim=1).tolist()
    for at, most in enumerate(iou.max(dim=0).values):
        assert is_positive[at] == (most > 0.5 or at in best)
        assert counts[at] == (is_positive[at] or most < 0.3)
    assert all(
        torch.equal(claimed[at], true[box]) for box, at in enumerate(best) if best.count(at) == 1
    )
    torch.testing.assert_close(anchors.moved_by(anchors.offsets_to(claimed)), claimed)


def test_anchor_sizes_are_rounded_centres_and_repeat_where_too_few_differ():
    sizes = np.array([[30.2, 40], [29.9, 41], [30, 42], [10, 5], [10.4, 5]])
    assert fit_sizes(sizes, 2).tolist() == [[10, 5], [30, 41]]
    assert fit_sizes(sizes[:1], 2).tolist() == [[30, 40]] * 2


def test_suppression_goes_by_the_smaller_box():
    torch.manual_seed(0)
    nested = torch.tensor([[0.0, 0, 100, 100], [10, 10, 20, 20], [96, 0, 106, 10]])
    assert suppressed(nested, 0.45).tolist() == nested[[0, 2]].tolist()
    proposals, kept = random_boxes(100), []
    for box in proposals:
        shared = [
            (box[2:].minimum(one[2:]) - box[:2].maximum(one[:2])).clamp_min(0).prod()
            for one in kept
        ]
        smaller = [min((each[2:] - each[:2]).prod() for each in (box, one)) for one in kept]
        kept += [box] * all(part <= 0.45 * area for part, area in zip(shared, smaller, strict=True))
    assert torch.equal(suppressed(proposals, 0.45), torch.stack(kept))


def test_a_proposal_takes_the_label_of_the_box_that_holds_its_centre():
    true, proposals = (
        torch.tensor([[0.0, 0, 10, 10], [8, 0, 30, 10]]),
        torch.tensor([[7.0, 0, 11, 8], [20, 0, 24, 4], [0, 8, 10, 14]]),
    )
    assert owners_of(proposals, true, torch.tensor([5, 7])).tolist() == [5, 7, NOTHING]
    assert owners_of(proposals, true[:0], torch.tensor([], dtype=int)).tolist() == [NOTHING] * 3


def test_a_crops_boxes_follow_its_pixels():
    torch.manual_seed(0)
    still = dict.fromkeys(("ripple", "contrast", "brightness", "noise"), 0)
    settings = FasterRcnnSettings(
        pixels="unit", proposer={"crop": 64}, augment={"strength": 1, **still}
    )
    page, box = torch.zeros(40, 1, 160, 160, dtype=torch.uint8), torch.tensor([[70.0, 60, 82, 80]])
    page[..., 60:80, 70:82] = 255
    crops, checked = ProposerModel(settings, layout(160, 1)).crops(page, settings.augment), 0
    for row, (ink,) in enumerate(crops.pixels):
        (edges,), _ = crops.boxes_in(row, box)
        if edges.min() > 4 and edges.max() < 60:
            centre = [
                (ink.sum(axis) * (torch.arange(64) + 0.5)).sum() / ink.sum() for axis in (0, 1)
            ]
            np.testing.assert_allclose(centre, (edges[:2] + edges[2:]) / 2, atol=0.2)
            assert 0.9 < ink.sum() / (edges[2:] - edges[:2]).prod() < 1.1
            checked += 1
    assert checked > 3


def test_corruption_has_the_measured_errors():
    page = boxes(*((900, 10 * at, 908, 10 * at + 8, at % 2) for at in range(100)))
    found = page.copy()
    found[:, 5], found[1:40:2, 4:] = 0.9, (2, 0.4)
    found = np.vstack([np.delete(found, np.s_[0:20:2], axis=0), boxes((5, 5, 9, 9, 3, 0.2))])
    errors = ErrorModel(pages_of([page] * 20), pages_of([found] * 20), np.full((20, 2), 1000.0), 4)
    np.testing.assert_allclose(errors.miss_rates, [0.2, 0, 0.1, 0.1], atol=0.01)
    rng = np.random.default_rng(0)
    texts = [errors.corrupt(page, np.full(2, 1000), rng) for _ in range(150)]
    given, true, missed, sure = (
        np.concatenate([getattr(text, name) for text in texts])
        for name in ("labels", "true_labels", "missed_labels", "confidences")
    )
    assert (given[true == 1] == 2).mean() == pytest.approx(0.4, abs=0.03)
    assert (true == NONE).sum() / 150 == pytest.approx(1, abs=0.25)
    assert set(given[true == NONE]) == {3}
    # Half of the rates are doubled, on average.
    assert (missed == 0).sum() / 150 / 50 == pytest.approx(0.2 * 1.5, abs=0.04)
    for kind, level in ((true == given, 0.9), (given == 2, 0.4), (true == NONE, 0.2)):
        np.testing.assert_allclose(sure[kind], level)


@pytest.mark.parametrize("design", DESIGNS)
def test_reading_alone_gives_what_being_told_its_own_answers_does(design):
    torch.manual_seed(0)
    network = CorrectorModel(Corrector(design=design, width=8), torch.arange(5)).network.eval()
    text = torch.cat([torch.randint(1, 9, (1, 12, 1)), torch.rand(1, 12, 3)], dim=2)
    answers = torch.zeros(1, 12, 2, dtype=torch.int64)
    for step in range(12):
        answers[:, step] = network(text, answers)[:, step, :, :-2].argmax(dim=2)
    assert torch.equal(network.read(text)[..., :-2].argmax(dim=3), answers)


def test_a_threshold_that_suits_one_page_alone_gains_nothing():
    steady, lucky = [[8] * 4, [10] * 4], [[7, 20, 7, 7], [10, 20, 10, 10]]
    assert cross_fitted_f1(np.array([steady, lucky])) == pytest.approx((8 + 7) / 20)
