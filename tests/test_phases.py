"""The phases of training as stages, alone and in a team."""

import copy
import itertools
import os

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import distributed, nn

import unshaken
from ensembling.errors import InputError
from ensembling.table import Task
from tests import samples
from tests.samples import bees, every_phase, prepared, quick, search_here, spec, tones, unit_times
from tests.test_losses import Mask, Unchanged
from trainables import best_epoch, chain, feed, loop, memory, team
from trainables.batches import Lesson
from trainables.data.dataset import Dataset
from trainables.data.layout import Layout
from trainables.families import FAMILIES, rounds
from trainables.families.base import Context
from trainables.families.layers import StochasticDepth
from trainables.model import Batch, Model
from trainables.simulation import segment
from trainables.stepping import Phase, Stepper, Whole
from trainables.targets import YesOrNo
from trainables.training_settings import Schedule
from trainables.transforms.base import Front
from trainables.trial import Runner
from trainables.units import Unit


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
