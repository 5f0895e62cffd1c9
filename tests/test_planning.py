"""The plan for a budget, on a clock that only a stand-in for training moves."""

import itertools
import time

import numpy as np
import pytest
from scipy.special import softmax

from ensembling.table import Task, Truth
from platform.contributions import Contributions
from platform.planning import folds_to_run
from platform.proposing import Proposer
from platform.racing import is_hopeless
from platform.slots import Slots
from tests.samples import prepared, quick, run_here, search_here, spec
from trainables import timing
from trainables.data.layout import Layout
from trainables.families import frozen
from trainables.families.base import Context
from trainables.families.rounds import NetworkStage
from trainables.loop import DivergedError
from trainables.messages import Report
from trainables.stepping import Stepper
from trainables.trial import Runner
from trainables.units import Fitted

ROW_SECONDS = 0.005
"""Of the narrowest network. So a sound fold of the sample's 40 rows takes about 13 s."""


class World:
    """A trial's skill comes from its settings, and its time from its size."""

    def __init__(self, monkeypatch, labels):
        self.now, self.slowness, self.labels = 0.0, 1.0, labels
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        monkeypatch.setattr(timing, "_time_a_step", self.time_a_step)
        monkeypatch.setattr(NetworkStage, "fit", lambda *arguments: self.fit(*arguments))

    def time_a_step(self, model, rows, *_):
        return rows * ROW_SECONDS * model.network[0].out_channels / 16

    def skill(self, settings):
        return np.log(2 + settings.epochs * settings.width / 16) * (
            1 - 2 * abs(settings.augment.strength - 0.6)
        )

    def fit(self, stage, fold, past):
        settings = stage.settings
        epochs = settings.epochs * (settings.pseudo_label.length if stage.name else 1)
        rows = epochs * (len(fold.train_rows) + 5) + 10
        for step in range(10):
            self.now += self.slowness * rows * ROW_SECONDS * settings.width / 16 / 10
            yield step / 10
        predictions = {}
        for part, places in fold.to_predict.items():
            noise = np.random.default_rng([fold.number, 0]).normal(size=(len(places), 3))
            logits = np.eye(3)[self.labels[places]] + noise / 4
            predictions[part] = softmax(self.skill(settings) * logits, axis=1).astype(np.float32)
        return Fitted(predictions, b"", {}, 0.0)


@pytest.fixture
def world(monkeypatch):
    return World(monkeypatch, np.arange(72) % 3)


def open_ended(images, budget, **changes):
    space = quick("plain_cnn", epochs="auto", width="auto", compile=False, tta=1)
    space["augment"] = {"strength": {"range": [0, 1]}}
    return spec(images, {"plain_cnn": space}, budget=f"{budget}s", screen="auto", **changes)


def members_of(driver):
    return [record for record in driver.records if record.parent is not None and record.can_blend]


@pytest.mark.parametrize("slowness", [0.75, 1, 1.4])
@pytest.mark.parametrize("budget", [200, 600])
def test_a_search_ends_near_its_budget_however_wrong_the_timing(
    world, images, tmp_path, budget, slowness
):
    world.slowness = slowness
    driver = search_here(open_ended(images, budget), tmp_path)
    assert world.now == pytest.approx(budget, rel=0.1)
    assert members_of(driver)
    assert all(record.state != "unfinished" for record in driver.records)


def test_scouts_run_one_fold_and_the_best_is_trained_longer_on_all(world, images, tmp_path):
    driver = search_here(open_ended(images, 900), tmp_path)
    scouts = [record for record in driver.records if record.is_scout]
    assert len(scouts) >= 5
    assert {len(scout.folds) for scout in scouts} == {1}
    best, first = min(scouts, key=lambda scout: scout.score), members_of(driver)[0]
    assert (first.parent, first.state, len(first.folds)) == (best.number, "complete", 3)
    assert first.resolved["augment"] == best.resolved["augment"]
    assert first.folds[0].seconds > 1.5 * best.folds[0].seconds
    assert max(member.resolved["width"] for member in members_of(driver)) > 16
    seeds = [(member.parent, member.resolved["seed"]) for member in members_of(driver)]
    assert len(set(seeds)) == len(seeds) > 1


def test_a_tiny_budget_goes_to_one_small_network_on_fewer_folds(world, images, tmp_path):
    driver = search_here(open_ended(images, 20), tmp_path)
    scout, member, *_ = driver.records
    assert (member.parent, len(member.folds), member.resolved["width"]) == (0, 1, 16)
    assert member.resolved["epochs"] > 10 * scout.resolved["epochs"]


def test_a_default_too_slow_to_scout_gets_the_whole_budget(world, images, tmp_path):
    first, *_ = search_here(open_ended(images, 4), tmp_path).records
    assert (first.is_default, first.is_scout, first.can_blend) == (True, False, True)
    assert first.seconds > 3
    assert world.now < 4.4


def test_a_default_that_cannot_end_in_time_waits_for_a_larger_budget(
    world, images, tmp_path, monkeypatch
):
    monkeypatch.setattr(frozen._Costs, "_time_a_row", lambda *_: 4.0)

    def search(budget):
        tree = open_ended(images, budget)
        tree["families"]["frozen"] = quick("frozen") | {"size": "auto", "l2": [10, 100]}
        return search_here(tree, tmp_path)

    driver = search(40)
    (waiting,) = (record for record in driver.records if record.space == "frozen")
    assert (waiting.state, waiting.wall_seconds) == ("unfinished", 0)
    assert members_of(driver)
    assert search(60).records[waiting.number].wall_seconds == 0
    later = search(3000).records[waiting.number]
    assert (later.can_blend, later.resolved["size"]) == (True, 128)


def with_features(world, images, monkeypatch, is_of_use=True, budget=300):
    def extract(stage, fold, past):
        world.now += 0.3 * 72 * (stage.size / 128) ** 2 * stage.settings.most_views
        yield 1
        features = np.eye(3, dtype=np.float32)[world.labels] * is_of_use
        return Fitted({"features": features}, b"", {}, 0.0)

    monkeypatch.setattr(frozen._Costs, "_time_a_row", lambda *_: 0.3)
    monkeypatch.setattr(frozen.Features, "fit", extract)
    tree = open_ended(images, budget)
    space = quick("frozen", augment={"symmetry": "dihedral"})
    tree["families"]["frozen"] = space | {"size": "auto", "tta": "auto", "l2": [0.1, 10]}
    return tree


@pytest.mark.parametrize("is_of_use", [True, False])
def test_features_that_the_blend_uses_are_enlarged_with_the_time_left(
    world, images, tmp_path, monkeypatch, is_of_use
):
    world.skill = lambda settings: 0.3 if is_of_use else 20
    driver = search_here(with_features(world, images, monkeypatch, is_of_use), tmp_path)
    larger = [record for record in members_of(driver) if record.space == "frozen"]
    assert bool(larger) == is_of_use
    for record in larger:
        parent = driver.records[record.parent]
        assert record.choices["tta"] == record.resolved["tta"] > parent.resolved["tta"]
        assert (record.state, record.resolved["l2"]) == ("complete", parent.resolved["l2"])
    assert world.now == pytest.approx(300, rel=0.1)


def test_features_are_not_enlarged_before_scouts_of_use_have_a_member(
    world, images, tmp_path, monkeypatch
):
    def weight_of(proposer, space):
        return 0.89 if space == "frozen" else 0.11

    monkeypatch.setattr(Proposer, "weight_of", weight_of)
    world.skill = lambda settings: 0.3
    tree = with_features(world, images, monkeypatch, budget=600)
    first, *later = members_of(search_here(tree, tmp_path))
    assert first.space == "plain_cnn"
    assert "frozen" in {record.space for record in later}


def test_features_from_a_gpu_do_not_shrink_to_what_the_driver_would_take():
    context = Context(Layout(kind="image", shape=(3, 128, 128)), Task("binary", "y", ("a", "b")))
    asked = frozen.FrozenSettings(tta="auto", augment={"symmetry": "dihedral"})
    resolved = asked.model_copy(update={"size": 160, "tta": 4})
    assert frozen.Frozen().enlarged(asked, resolved, context, time=1.5) is None
    larger = frozen.Frozen().enlarged(asked, resolved, context, time=2)
    assert (larger.size, larger.tta) == (160, 8)


def test_a_default_that_was_put_off_runs_if_all_else_fails(images, tmp_path, monkeypatch):
    monkeypatch.setattr(frozen._Costs, "_time_a_row", lambda *_: 1000.0)
    families = {
        "plain_cnn": quick("plain_cnn", epochs="auto"),
        "frozen": quick("frozen") | {"size": "auto", "l2": {"range": [10, 100]}},
    }
    driver, runner = prepared(spec(images, families, budget="10m"), tmp_path), Runner()
    (network, _), (number, job) = (driver.next_job(Slots(count=2, most=2)) for _ in range(2))
    runner.start(job)
    assert not driver.on_report(number, runner.advance())
    driver.on_report(network, Report(error="ValueError: no"))
    assert run_here(driver, until=lambda d: d.can_blend()).records[number].can_blend


def test_a_little_more_time_keeps_the_folds_and_much_more_adds_to_them(world, images, tmp_path):
    search_here(open_ended(images, 20), tmp_path)
    assert search_here(open_ended(images, 45), tmp_path).planner.n_folds == 1
    records = search_here(open_ended(images, 400), tmp_path).records
    assert (records[-1].state, len(records[-1].folds)) == ("complete", 3)


def test_a_stopped_plan_goes_on_with_the_member_that_it_was_training(world, images, tmp_path):
    tree = open_ended(images, 600)
    stopped = search_here(
        tree, tmp_path, until=lambda d: any(r.parent is not None and r.folds for r in d.records)
    )
    member = stopped.records[-1]
    resumed = search_here(tree, tmp_path).records[member.number]
    assert (resumed.state, resumed.resolved) == ("complete", member.resolved)
    assert resumed.folds[0] == member.folds[0]


def test_where_longer_training_harms_the_rest_goes_to_seeds(world, images, tmp_path):
    world.skill = lambda settings: 4 if settings.width == 16 else 1
    records = search_here(open_ended(images, 500), tmp_path).records
    longer, *others = [record for record in records if record.parent is not None]
    assert (longer.state, len(longer.folds)) == ("pruned", 1)
    assert {(record.state, record.resolved["width"]) for record in others} == {("complete", 16)}


def test_nothing_is_promoted_while_nothing_has_learnt(world, images, tmp_path):
    world.skill = lambda settings: 4 * (settings.augment.strength > 0.5)
    driver = search_here(open_ended(images, 100), tmp_path)
    assert driver.records[0].score == pytest.approx(np.log(3))
    assert max(member.score for member in members_of(driver)) < 0.5


def test_every_fold_gets_a_member_where_all_of_many_must_run(world, images, tmp_path):
    driver = search_here(open_ended(images, 300, folds=20) | {"screen": None}, tmp_path)
    assert {member.state for member in members_of(driver)} == {"complete"}
    assert world.now == pytest.approx(300, rel=0.1)


@pytest.mark.parametrize("victim", ["the default", "a member"])
def test_a_failure_neither_ends_the_search_nor_hangs_it(world, images, tmp_path, victim):
    skill, seed = world.skill, 0 if victim == "the default" else 1

    def diverging(settings):
        if (settings.seed, settings.augment.strength) == (seed, 0.2):
            raise DivergedError("the loss was nan")
        return skill(settings)

    world.skill, budget = diverging, 4 if victim == "the default" else 100
    driver = search_here(open_ended(images, budget), tmp_path)
    assert [record.state for record in driver.records].count("failed") == 1
    assert driver.records[-1].can_blend
    assert world.now > 0.8 * budget


def test_a_space_that_no_longer_sizes_itself_is_explored_again(world, images, tmp_path):
    n_before = len(search_here(open_ended(images, 200), tmp_path).records)
    tree = open_ended(images, 400)
    tree["families"]["plain_cnn"]["epochs"] = 20
    assert len(search_here(tree, tmp_path).records) > n_before + 5


@pytest.mark.parametrize("wanted", [False, True])
def test_the_last_member_learns_from_the_test_rows_only_if_asked(world, images, tmp_path, wanted):
    driver = search_here(open_ended(images, 600, learn_from_test=wanted), tmp_path)
    students = [r for r in driver.records if r.resolved["pseudo_label"]["rounds"]]
    assert bool(students) == wanted
    for student in students:
        parent = driver.records[student.parent]
        assert [fold.units[0] for fold in student.folds] == [f.units[0] for f in parent.folds]


def test_a_student_is_taught_by_what_the_blend_uses_on_the_rows_that_score_it_too(
    world, images, tmp_path
):
    world.skill = lambda settings: 4 if settings.leak == 0.1 else 0.3
    tree = open_ended(images, 600, learn_from_test=True)
    tree["families"]["poor"] = quick("plain_cnn", leak=0.2) | {"family": "plain_cnn"}
    records = search_here(tree, tmp_path).records
    assert any(r.space == "poor" and r.is_default and r.state == "complete" for r in records)
    student = next(r for r in records if r.resolved["pseudo_label"]["rounds"])
    assert student.resolved["pseudo_label"]["oof"]
    assert set(student.teacher_weights) == {-1, 0, 1, 2}
    assert all(settings["leak"] == 0.1 for _, settings in student.teachers)


@pytest.mark.parametrize("budget", [100, 140, 300])
def test_a_tight_budget_leaves_time_for_a_student(world, images, tmp_path, budget):
    driver = search_here(open_ended(images, budget, learn_from_test=True), tmp_path)
    assert any(member.resolved["pseudo_label"]["rounds"] for member in members_of(driver))
    assert abs(driver.budget.left) < 0.1 * budget


def test_one_very_short_scout_does_not_rule_out_another_space(world, images, tmp_path):
    world.skill = lambda settings: 4 if settings.leak == 0.1 else 0.3
    tree = open_ended(images, 120)
    tree["families"]["slow"] = tree["families"]["plain_cnn"] | {"family": "plain_cnn", "leak": 0.2}
    driver = search_here(tree, tmp_path, until=lambda d: sum(r.can_blend for r in d.records) == 2)
    for _ in range(2):
        driver.next_job(Slots(count=2, most=2))
    assert [(r.space, r.parent) for r in driver.records[2:]] == [("plain_cnn", 0), ("slow", 1)]


def test_the_space_that_the_blend_uses_gets_the_time(world, images, tmp_path):
    world.skill = lambda settings: 4 if settings.leak == 0.1 else 0.3
    tree = open_ended(images, 900)
    tree["families"]["poor"] = tree["families"]["plain_cnn"] | {"family": "plain_cnn", "leak": 0.2}
    records = search_here(tree, tmp_path).records
    poor = sum(record.wall_seconds for record in records if record.space == "poor")
    assert 0 < poor < 0.2 * world.now


def test_a_poor_default_does_not_starve_its_space(world, images, tmp_path):
    world.skill = lambda settings: 0 if (settings.leak, settings.dropout) == (0.2, 0.1) else 3
    space = quick("plain_cnn", epochs=10, dropout={"range": [0, 0.5]})
    families = {"plain_cnn": space, "late": space | {"family": "plain_cnn", "leak": 0.2}}
    records = search_here(spec(images, families, budget="10m"), tmp_path).records
    assert [record.space for record in records[:8]].count("late") >= 3


def test_a_grid_that_is_done_leaves_the_rest_of_the_budget_unspent(world, images, tmp_path):
    families = {"plain_cnn": quick("plain_cnn", leak=[0.1, 0.2, 0.3], dropout=[0, 0.1])}
    driver = search_here(spec(images, families, budget="1h", race=False), tmp_path)
    assert [record.state for record in driver.records] == ["complete"] * 6
    families["plain_cnn"]["leak"].append(0.4)
    assert prepared(spec(images, families, budget="1h"), tmp_path).has_work()


@pytest.mark.parametrize(
    ("screen", "rows", "sound_folds", "expected"),
    [
        (None, 24_000, 1, 10),
        (3, 24_000, 1, 3),
        ("auto", 24_000, 9, 1),
        ("auto", 24_000, 200, 4),
        ("auto", 24_000, np.inf, 10),
        ("auto", 4000, 30, 5),
        ("auto", 4000, 2.5, 2),
        ("auto", 4000, 0.1, 1),
    ],
)
def test_folds_cover_enough_rows_to_judge_by_if_there_is_time(screen, rows, sound_folds, expected):
    assert folds_to_run(screen, 10, Truth(np.empty(rows), np.empty(rows)), sound_folds) == expected


def test_a_network_is_hopeless_once_it_lags_its_rivals_by_half_its_age():
    rivals = [[2.0, 1.5, 1.2, 1.0, 0.9, 0.8, 0.7, 0.6]] * 2
    assert is_hopeless(0.5, 1.7, rivals)
    assert not is_hopeless(0.5, 1.4, rivals)
    assert not is_hopeless(0.2, 9, rivals)
    assert not is_hopeless(0.5, 9, rivals[:1])


def test_a_hopeless_network_is_stopped_within_its_first_fold(images, tmp_path):
    def search(rates, race):
        space = quick("plain_cnn", epochs=24, learning_rate=rates)
        driver = prepared(spec(images, {"plain_cnn": space}, race=race), tmp_path)
        next_job = driver.next_job
        driver.next_job = lambda: (
            (job := next_job())
            and (
                job[0],
                job[1].model_copy(update={"report_seconds": 0}),
            )
        )
        return run_here(driver).records

    search([7e-3, 6e-3], race=False)
    hopeless = search([7e-3, 6e-3, 1e-9], race=True)[-1]
    assert (hopeless.state, hopeless.folds) == ("pruned", [])


@pytest.mark.parametrize(("epochs", "slowness"), [("auto", 1), ("auto", 2.5), (30, 2.5)])
def test_a_network_skips_epochs_to_end_in_time_unless_they_were_asked_for(
    images, tmp_path, monkeypatch, epochs, slowness
):
    clock, rates, step = [0.0], [], Stepper.__call__

    def timed(stepper, lesson, rate):
        clock[0] += slowness
        rates.append(rate)
        return step(stepper, lesson, rate)

    for name in ("monotonic", "time"):
        monkeypatch.setattr(time, name, lambda: clock[0])
    monkeypatch.setattr(timing, "_time_a_step", lambda *_: 1.0)
    monkeypatch.setattr(Stepper, "__call__", timed)
    families = {"plain_cnn": quick("plain_cnn", epochs=epochs, width=2)}
    (record,) = search_here(spec(images, families, budget="400s"), tmp_path).records
    assert record.state == "complete"
    assert (len(rates) == 3 * 4 * record.resolved["epochs"]) == (slowness == 1 or epochs == 30)
    assert 300 < clock[0] < 420 or epochs == 30
    assert rates[-1] < max(rates) / 100


@pytest.mark.parametrize("seed", range(5))
def test_the_running_blend_has_the_weights_that_a_grid_finds(seed):
    rng = np.random.default_rng(seed)
    labels, weights = rng.normal(size=200), rng.uniform(size=200)
    members = labels + rng.normal(size=(3, 200)) * rng.uniform(0.5, 2, (3, 1))
    blend = Contributions(Task("regression", "y"), Truth(np.arange(200), labels, weights=weights))
    for number, scores in enumerate(members):
        blend.add(number, scores[:, None])
    grid = [(a, b, 100 - a - b) for a, b in itertools.product(range(101), repeat=2) if a + b <= 100]
    errors = np.square(np.array(grid) / 100 @ members - labels) @ weights / weights.sum()
    found = [100 * blend.weights.get(number, 0) for number in range(3)]
    assert found == pytest.approx(grid[errors.argmin()], abs=1)
    assert blend.blend_error == pytest.approx(errors.min(), rel=1e-3)


def test_frozen_features_fit_the_budget_where_there_is_no_plan(images, tmp_path, monkeypatch):
    monkeypatch.setattr(frozen._Costs, "_time_a_row", lambda *_: 8.0)
    space = quick("frozen", augment={"symmetry": "dihedral"}) | {"size": "auto", "tta": "auto"}
    (record,) = search_here(spec(images, {"frozen": space}, budget="10m"), tmp_path).records
    assert (record.resolved["size"], record.resolved["tta"]) == (64, 2)
