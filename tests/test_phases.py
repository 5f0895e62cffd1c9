"""Optimisers, losses, mixup and injection against their definitions, and the phases as stages."""

import copy
import itertools
import math
import os
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import distributed, nn
from torch.nn.functional import logsigmoid

import unshaken
from ensembling.errors import InputError
from ensembling.table import Task
from tests import samples
from tests.samples import bees, every_phase, prepared, quick, search_here, spec, tones, unit_times
from trainables import best_epoch, chain, feed, loop, memory, team
from trainables.batches import Examples, Lesson, Shown
from trainables.clean_signals import CleanSignals
from trainables.data.dataset import Dataset, Fold
from trainables.data.layout import Layout
from trainables.families import FAMILIES, rounds
from trainables.families.base import Context
from trainables.families.layers import StochasticDepth
from trainables.injection import Injections, Injector
from trainables.model import Batch, Model
from trainables.optimisers import RangerLars
from trainables.simulation import segment
from trainables.simulation.noise import draw_noise
from trainables.stepping import Phase, Stepper, Whole
from trainables.targets import OneOfMany, YesOrNo
from trainables.training_settings import Schedule
from trainables.transforms.base import Augmentation, Front
from trainables.trial import Runner
from trainables.units import Unit

BINARY = Task("binary", "label", ("no", "yes"))


@pytest.fixture
def trainings(monkeypatch):
    """The model and the phase of each stage that is trained."""
    seen, new = [], rounds.Training
    monkeypatch.setattr(
        rounds, "Training", lambda m, p, *rest: seen.append((m, *p)) or new(m, p, *rest)
    )
    return seen


def one_fold(root, folder, families):
    return spec(root, families, metric="auc", data=bees(root, folder), screen=1)


def units_of(driver, number=0):
    record = driver.records[number]
    assert record.folds, record.error
    return [Unit(driver.workspace.units, key) for key in record.folds[0].units]


@pytest.mark.parametrize("size", [0.0, 0.1, 30.0], ids=["zeros", "small", "slowed"])
def test_ranger_lars_is_radam_with_a_trust_ratio_inside_lookahead(size):
    torch.manual_seed(0)
    ours = nn.Parameter(size * torch.randn(4, 3, dtype=torch.float64))
    fast, slow, mean, square = *[ours.detach().numpy().copy()] * 2, 0, 0
    optimiser = RangerLars([ours], lr=0.1, weight_decay=0.01)
    for t in range(1, 21):
        ours.grad = torch.randn_like(ours)
        optimiser.step()
        slope = ours.grad.numpy()
        mean, square = 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope**2
        update, n = mean / (1 - 0.9**t), 1999 - 2 * t * 0.999**t / (1 - 0.999**t)
        if n >= 5:
            update *= math.sqrt((n - 4) * (n - 2) * 1999 / (1995 * 1997 * n))
            update *= math.sqrt(1 - 0.999**t) / (np.sqrt(square) + 1e-4)
        norm = np.linalg.norm(fast)
        fast = fast * (1 - 0.1 * 0.01) - 0.1 * (min(norm, 10) / norm if norm else 1) * update
        if t % 6 == 0:
            fast = slow = (fast + slow) / 2
        np.testing.assert_allclose(ours.detach(), fast, rtol=1e-9)


@pytest.mark.parametrize(("warm_up", "first", "peak_at"), [(0, 1.0, 0), (0.1, 0.1, 9)])
def test_the_rate_warms_up_for_its_share_and_falls_to_zero(warm_up, first, peak_at):
    examples = Examples(None, np.arange(200), None, None, 200)
    phase = Phase(examples, None, 1, 2, Schedule(learning_rate=1, warm_up=warm_up), 0)
    rates = [phase.rate_at(step) for step in range(100)]
    assert (rates[0], np.argmax(rates), max(rates)) == (first, peak_at, 1)
    assert rates[-1] < 1e-3


@pytest.mark.parametrize("target", [YesOrNo(1), YesOrNo(3), OneOfMany(3)])
@pytest.mark.parametrize("rows", [1, 2, 9])
def test_the_rank_loss_is_the_mean_over_pairs(target, rows):
    torch.manual_seed(rows)
    outputs, weights = torch.randn(rows, target.outputs), torch.rand(rows)
    is_one_of = isinstance(target, OneOfMany)
    labels = torch.randint(3, (rows,)) if is_one_of else torch.randint(2, outputs.shape)
    wanted, expected = target.encode(labels.numpy()), 1e-4 * outputs.square().mean()
    values = outputs.softmax(1).log() if is_one_of else outputs
    for column, members in zip(values.T, wanted.T, strict=True):
        high, low = (
            [(v, w) for v, w, m in zip(column, weights, members, strict=True) if m == side]
            or [(torch.tensor(2.0 * side - 1), 1)]
            for side in (1, 0)
        )
        pairs = [(-logsigmoid(a - b), u * v) for a, u in high for b, v in low]
        expected += sum(x * w for x, w in pairs) / sum(w for _, w in pairs) / target.outputs
    torch.testing.assert_close(target.rank_loss(outputs, wanted, weights), expected)


def test_a_positive_counts_more_the_more_it_is_missed():
    outputs, wanted = torch.tensor([[0.2], [0.9], [0.9]]).logit(), torch.tensor([[1.0], [1], [0]])
    both = torch.cat([torch.zeros(3, 1), outputs], 1), torch.cat([1 - wanted, wanted], 1)
    for target, given, factors in (
        (YesOrNo(1), (outputs, wanted), [2.6, 1.2, 1]),
        (OneOfMany(2), both, [2.6, 1.2, 2.8]),
    ):
        np.testing.assert_allclose(target.loss(*given, hard=2) / target.loss(*given), factors, 1e-5)


def test_hard_labels_leave_out_the_unsure_band():
    scores = torch.tensor([[0.1, 0.9], [0.5, 0.5], [0.2, 0.8]])
    for target in (YesOrNo(2), OneOfMany(2)):
        classes, is_sure = target.harden(scores, 0.4, 0.85)
        assert (classes[0].tolist(), is_sure.tolist()) == ([0, 1], [True, False, False])
    assert YesOrNo(1).harden(scores[:, :1], 0.4, 0.85)[1].tolist() == [True, False, True]


def test_mixup_gives_the_weighted_losses_of_both_rows():
    torch.manual_seed(0)
    wanted, weights, outputs = torch.rand(6, 1).round(), torch.rand(6), torch.randn(6, 1)
    mixed = Shown(torch.eye(6), torch.eye(6), wanted, weights).mixed(0.4)
    shares, loss = mixed.inputs, YesOrNo(1).loss
    assert torch.equal(shares, mixed.metadata)
    assert (shares > 0).sum() > 6
    torch.testing.assert_close(shares.sum(dim=1), torch.ones(6))
    each = torch.stack([loss(outputs, label.expand(6, 1)) for label in wanted], dim=1)
    expected = (shares * weights * each).sum(dim=1)
    torch.testing.assert_close(loss(outputs, mixed.wanted) * mixed.weights, expected)


class Unchanged(Augmentation):
    n_symmetries = 1

    def random(self, batch):
        return batch


class Mask(nn.Module):
    """Dropout that draws the same whether the rows come whole or in pieces."""

    def forward(self, rows):
        return torch.stack([row * torch.rand(len(row)).round() for row in rows])


def rank_gradient(rows=slice(None), wrap=lambda model: model, middle=nn.Identity):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(5, 8), middle(), nn.Tanh(), nn.Linear(8, 1))
    model = Model(Front(), Unchanged(0), network, YesOrNo(1), tta=1)
    batch = Batch(torch.randn(12, 5)[rows], torch.empty(12, 0)[rows])
    lesson = Lesson(batch, (torch.arange(12.0) // 6)[rows, None], torch.rand(12)[rows])
    phase = Phase(None, Whole(model.target.rank_loss), 1, 12, Schedule(), 0)
    step = Stepper(model, wrap(model), phase, "float32")
    step.optimiser.zero_grad = lambda: None
    step(lesson, 0)
    return network[0].weight.grad


def test_micro_batches_give_the_rank_loss_every_pair_of_the_batch(monkeypatch):
    monkeypatch.setattr(memory.limits, "micro_batches", 1)
    whole = rank_gradient(middle=Mask)
    monkeypatch.setattr(memory.limits, "micro_batches", 4)  # Each piece has one class only.
    torch.testing.assert_close(rank_gradient(middle=Mask), whole)


def as_one_of_two(rank, meeting, expected, job):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", meeting, world_size=2, rank=rank)
    for memory.limits.micro_batches in (1, 2):
        ours = rank_gradient(slice(6 * rank, 6 * rank + 6), nn.parallel.DistributedDataParallel)
        torch.testing.assert_close(ours, expected)
    saved, save = [], rounds.saved_weights
    rounds.saved_weights = lambda model: saved.append(save(model)) or saved[-1]
    (runner := Runner()).start(job)
    while not (report := runner.advance()).fold_units:
        assert report.error is None, report.traceback
    runner.stop()
    assert len(report.fold_units) == 9
    assert team.gather(saved) == [saved, saved]


@pytest.mark.slow
def test_a_team_ranks_across_its_shares_and_stays_in_step_through_every_phase(
    signals, tmp_path, monkeypatch
):
    monkeypatch.setattr(memory.limits, "micro_batches", 1)
    families = {"joint": quick("joint", survival=0.5, **every_phase(tmp_path))}
    _, job = prepared(one_fold(signals, tmp_path, families), tmp_path / "out").next_job()
    given = (tmp_path / "meeting").as_uri(), rank_gradient(), job
    torch.multiprocessing.spawn(as_one_of_two, given, nprocs=2)


def noise_injector(family="branch_cnn", pretraining=None, **signal):
    """On simulated noise. The signals that it draws are kept in `injector.drawn`."""
    noise = draw_noise(96, torch.Generator().manual_seed(0)).numpy() * np.float32(1e-21)
    layout = Layout(kind="signal", shape=segment.SHAPE, sample_rate=segment.SAMPLE_RATE)
    rows, labels = np.arange(96), (np.arange(96) % 6 == 0).astype(int)
    fold = Fold(0, "", noise, noise[:, 0, :0], layout, BINARY, rows, labels, None, {}, None, None)
    given = {"snr": 8, "snr_spread": 0} | (pretraining or {})
    settings = FAMILIES[family].settings(signal=signal, pretraining=given)
    front = FAMILIES[family].inputs(settings, Context(layout, BINARY)).front
    drawn, draw = [], CleanSignals().draw(None)
    injector = Injector(
        lambda *given: drawn.append(draw(*given)) or drawn[-1],
        settings,
        feed.Feed(front, fold),
        fold,
    )
    injector.drawn = drawn
    return injector, fold


@pytest.mark.parametrize(
    ("family", "signal"),
    [
        ("branch_cnn", {"whiten": True}),
        ("branch_cnn", {"whiten": True, "high_pass": 20, "low_pass": 400, "downsample": 2}),
        ("branch_cnn", {"high_pass": 15}),
        ("plain_cnn", {"picture": "mel"}),
    ],
)
def test_injecting_equals_adding_to_the_raw_noise_at_the_asked_ratio(family, signal):
    torch.manual_seed(0)
    injector, fold = noise_injector(family, **signal)
    rows, chosen = np.arange(10, 18), np.array([1, 2, 6])
    found, plain = injector(rows, chosen).prepared.float(), injector.feed(rows).prepared.float()
    raw = torch.from_numpy(fold.inputs[rows])
    raw[chosen] += 8 * injector.drawn[0] * segment.STRAIN_UNIT  # They were drawn at a ratio of 1.
    added = injector.feed.front(raw).float() - plain
    # The fitted spectrum, and the band, make the ratio differ by a few parts in a hundred.
    scale = ((found - plain) * added).sum((1, 2))[chosen] / added.square().sum((1, 2))[chosen]
    assert (scale - 1).abs().max() < 0.08
    if family == "branch_cnn":
        raw = torch.from_numpy(fold.inputs[rows])
        raw[chosen] += 8 * scale.view(3, 1, 1) * injector.drawn[0] * segment.STRAIN_UNIT
        torch.testing.assert_close(found, injector.feed.front(raw), atol=5e-3, rtol=0)
    assert torch.equal(found[[0, 3, 4, 5, 7]], plain[[0, 3, 4, 5, 7]])


def test_each_channel_can_have_the_ratio():
    injector, _ = noise_injector(pretraining={"per_channel": True}, whiten=True)
    rows = np.arange(4)
    added = injector(rows, rows).prepared - injector.feed(rows).prepared
    torch.testing.assert_close(added.norm(dim=2), torch.full((4, 3), 8.0), rtol=1e-3, atol=0)


def test_injections_are_fresh_and_their_noise_is_the_training_negatives():
    injector, fold = noise_injector(whiten=True, downsample=4)
    fold = replace(fold, train_rows=fold.train_rows[:48], train_labels=fold.train_labels[:48])
    examples = Injections.of(injector, fold)
    assert (len(examples), set(examples.rows)) == (48, {row for row in range(48) if row % 6})
    plain = injector.feed(examples.rows).prepared
    first, second = (examples.lesson(np.arange(48)) for _ in range(2))
    for lesson in (first, second):
        changed = (lesson.batch.prepared != plain).flatten(1).any(dim=1)
        assert torch.equal(changed, lesson.wanted[:, 0] == 1)
        assert 10 < changed.sum() < 38
    assert not torch.equal(injector.drawn[0][0], injector.drawn[1][0])


def bee_or_noise(stem, label, rng):
    file = samples.signal(stem, label, rng)
    if label != 1:
        np.save(file, rng.normal(size=(2, 256)))
    return file


@pytest.mark.parametrize("source", ["function", "array"])
def test_pretraining_alone_finds_the_users_signals(source, tmp_path, trainings):
    signals, name = samples.write_table(tmp_path / "data", bee_or_noise), tones(tmp_path)
    if source == "array":
        clean = np.sin(0.9 * np.arange(256) + np.arange(20)[:, None, None]).repeat(2, axis=1)
        np.save(name := str(tmp_path / "tones.npy"), clean)
    pretraining = {"epochs": 6, "signals": name, "snr": 30}
    settings = quick("wave_cnn", design="v1", survival=0.9, epochs=1, learning_rate=1e-9)
    tree = one_fold(signals, tmp_path, {"wave_cnn": settings | {"pretraining": pretraining}})
    assert search_here(tree, tmp_path / "out").records[0].folds[0].score > 0.9
    switches = [
        {layer.enabled for layer in model.modules() if isinstance(layer, StochasticDepth)}
        for model, _ in trainings
    ]
    assert switches == [{False}, {True}]


def test_trials_share_the_phases_before_the_one_they_differ_in(signals, tmp_path):
    settings = quick(
        "branch_cnn",
        epochs=1,
        pretraining={"epochs": 1, "signals": tones(tmp_path)},
        learning_rate=[1e-3, 2e-3],
        rank_loss={"epochs": [0, 1, 2]},
    )
    tree = one_fold(signals, tmp_path, {"branch_cnn": settings}) | {"race": False}
    assert len(search_here(tree, tmp_path / "out").records) == 6
    assert len(before := unit_times(tmp_path / "out")) == 1 + 2 + 4

    (tmp_path / "tones.py").write_text((tmp_path / "tones.py").read_text().replace("0.9", "0.8"))
    settings |= {"learning_rate": 3e-3, "rank_loss": {}}
    search_here(tree, tmp_path / "out")
    assert len(unit_times(tmp_path / "out")) == len(before) + 2


def test_an_ensemble_teaches_soft_labels_and_then_hard_ones_by_rank(signals, tmp_path, trainings):
    pseudo = {"rounds": 2, "teacher": "ensemble", "unsure": [0.2, 0.8]}
    families = {
        "branch_cnn": quick("branch_cnn", mixup=1, pseudo_label=pseudo, rank_loss={"epochs": 1}),
        "frozen": quick("frozen"),
    }
    driver = search_here(one_fold(signals, tmp_path, families), tmp_path / "out")
    other = units_of(driver, 1)[-1].predictions("test")
    taught = [(unit.predictions("test") + other) / 2 for unit in units_of(driver)]
    _, *soft, rank = (phase for _, phase in trainings)
    for phase, scores in zip(soft, taught, strict=False):
        np.testing.assert_allclose(phase.examples.wanted[40:], scores, atol=1e-6)
    is_sure = np.abs(taught[2][:, 0] - 0.5) >= 0.3
    assert 0 < is_sure.sum() < len(is_sure)
    assert np.array_equal(rank.examples.rows[40:], 60 + np.flatnonzero(is_sure))
    assert np.array_equal(rank.examples.wanted[40:], taught[2][is_sure].round())
    assert (soft[0].mixup, rank.mixup, rank.schedule.optimiser) == (1, 0, "ranger_lars")


@pytest.mark.parametrize("by", ["auc", "loss"])
def test_the_best_epoch_is_chosen_on_training_rows_that_are_not_learnt(
    by, signals, tmp_path, monkeypatch, trainings
):
    judged, merit = [], best_epoch.Keeper._merit

    def peaking_early(self, model, feed, inner):
        judged.append((merit(self, model, feed, inner), copy.deepcopy(model.state_dict()), inner))
        return -abs(len(judged) - 2)

    monkeypatch.setattr(best_epoch.Keeper, "_merit", peaking_early)
    settings = quick("branch_cnn", epochs=10, best_epoch={"by": by, "share": 0.2})
    driver = search_here(one_fold(signals, tmp_path, {"branch_cnn": settings}), tmp_path / "out")
    (first, *_), (_, weights, inner), *_, (last, *_) = judged
    assert last > first
    saved = safetensors.torch.load_file(units_of(driver)[0].weights)
    assert all(torch.equal(saved[name], value) for name, value in weights.items())
    learnt, fold = trainings[0][1].examples.rows, Dataset(driver.workspace.data, "").fold(0)
    assert sorted([*learnt, *inner.train_rows]) == sorted(fold.train_rows)
    assert np.bincount(inner.train_labels).tolist() == [5, 3]


def test_the_joint_head_leaves_both_networks_as_they_were_trained(signals, tmp_path):
    settings = quick("joint", epochs=1, signal={"picture": "cqt", "frequency_channel": True})
    tree = one_fold(signals, tmp_path, {"joint": settings})
    *alone, joint = units_of(search_here(tree, tmp_path / "out"))
    both = safetensors.torch.load_file(joint.weights)
    for number, unit in enumerate(alone):
        trained, prefix = safetensors.torch.load_file(unit.weights), f"network.trunks.{number}."
        names = [name for name in both if name.startswith(prefix)]
        assert len(names) > 50
        assert all(torch.equal(both[n], trained[n.replace(prefix, "network.")]) for n in names)
    assert unshaken.plan(tree).defaults[0].seconds > 0


def test_every_phase_resumes_from_any_yield_to_the_same_bits(signals, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_STEPS_A_BEAT", 2)
    monkeypatch.setattr(chain, "_MOST_TIME_SAVING", np.inf)
    families = {"branch_cnn": quick("branch_cnn", width=2, epochs=3, **every_phase(tmp_path))}
    tree = one_fold(signals, tmp_path, families) | {"checkpoint": "0.000001s"}
    calm = units_of(search_here(tree, tmp_path / "calm"))
    number, job = (driver := prepared(tree, tmp_path / "killed")).next_job()
    for n_kills in itertools.count():
        (runner := Runner()).start(job.model_copy(update={"report_seconds": 0}))
        goes_on = all(driver.on_report(number, runner.advance()) for _ in range(2))
        runner.stop()
        if not goes_on:
            break
        assert n_kills < 100
    assert (n_kills > 8, len(calm)) == (True, 4)
    for ours, theirs in zip(units_of(driver), calm, strict=True):
        assert ours.weights.read_bytes() == theirs.weights.read_bytes()


def test_trials_that_differ_only_in_their_pictures_whiten_once(signals, tmp_path):
    feed._recent.clear()
    signal = {"whiten": [True, False], "picture": ["spectrogram", "cqt"]}
    families = {"plain_cnn": quick("plain_cnn", epochs=1, size=8, signal=signal)}
    driver = search_here(spec(signals, families, screen=1, race=False), tmp_path / "out")
    assert (len(driver.records), len(feed._recent)) == (4, 2)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"pretraining": {"epochs": 1}}, r"black_holes, which are \(3, 4096\).*is \(2, 256\)"),
        (
            {"pretraining": {"epochs": 1, "signals": "blackholes"}},
            "should be black_holes, a file.py:function",
        ),
        (
            {"pretraining": {"epochs": 1, "signals": "short.npy"}},
            r"\(2, 1, 9\), but should have \(2, 2, 256\)",
        ),
        ({"pretraining": {"epochs": 1, "signals": "holed.npy"}}, "not finite"),
        (
            {"pretraining": {"epochs": 1, "signals": "mine.py:draw"}},
            r"\(count, generator\), it raises TypeE",
        ),
        ({"pseudo_label": {"rounds": 1, "unsure": [0.9, 0.1]}}, "lower score comes first"),
        ({"family": "joint", "signal": {"picture": "mel"}}, "Choose spectrogram, cqt or cwt"),
    ],
)
def test_what_cannot_work_is_refused_before_training(
    settings, words, signals, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    np.save("short.npy", np.ones((5, 9)))
    np.save(
        "holed.npy", np.pad(np.ones((50, 2, 256)), [(0, 1), (0, 0), (0, 0)], constant_values=np.nan)
    )
    (tmp_path / "mine.py").write_text("def draw(count): ...")
    with pytest.raises(InputError, match=words):
        prepared(one_fold(signals, tmp_path, {"branch_cnn": settings}), tmp_path / "out")


@pytest.mark.parametrize(
    "settings",
    [
        {"pretraining": {"epochs": 1}},
        {"rank_loss": {"epochs": 1}},
        {"hard_positives": 1},
        {"pseudo_label": {"labels": "hard"}},
        {"best_epoch": {"by": "auc"}},
    ],
)
def test_what_needs_classes_is_refused_for_values(settings):
    family = FAMILIES["branch_cnn"]
    context = Context(Layout(kind="signal", shape=segment.SHAPE), Task("regression", "label"))
    with pytest.raises(InputError, match=f"{next(iter(settings))}.* is regression"):
        family.check(family.settings(**settings), context, has_test_rows=True)
