"""The points that each of Optuna's samplers proposes."""

import json
import typing

import numpy as np
import pytest
from optuna.trial import TrialState

from platform.records import FoldRecord, TrialRecord
from platform.sampling import Sampler
from platform.space_parsing import parse_space
from platform.spec import SamplerName

CONDITIONAL = {
    "width": [8, 16, 32],
    "activation": ["leaky_relu", "silu"],
    "leak": {"range": [0.01, 0.33], "log": True},
    "augment": {"strength": {"range": [0, 1]}},
}


def sample(space, name, count, records=(), score=lambda point: point.get("augment.strength", 0)):
    records = list(records)
    sampler = Sampler(space, name, True, len(records), records)
    while count and (asked := sampler.ask(len(records))):
        point, is_default = asked
        value, is_pruned = score(point), len(records) % 4 == 3
        record = TrialRecord(
            number=len(records),
            space=space.name,
            family=space.family.name,
            choices=point,
            settings=space.settings(point).model_dump(mode="json"),
            is_default=is_default,
            state="pruned" if is_pruned else "complete",
            folds=[FoldRecord(score=value, units=[], seconds=1)],
            score=None if is_pruned else value,
        )
        sampler.tell(record)
        records.append(record)
        count -= 1
    return sampler, records


@pytest.mark.parametrize("name", typing.get_args(SamplerName))
def test_each_sampler_starts_at_the_default_keeps_conditions_and_resumes_with_new_points(name):
    space = parse_space("plain_cnn", CONDITIONAL)
    _, first = sample(space, name, 8)
    sampler, records = sample(space, name, 4, first)
    assert [record.is_default for record in records] == [True] + [False] * 11
    assert len({json.dumps(record.settings) for record in records}) == 12
    for record in records:
        assert ("leak" in record.choices) == (record.choices["activation"] == "leaky_relu")
    told = [trial.state for trial in sampler.study.trials if trial.state != TrialState.FAIL]
    assert (told.count(TrialState.PRUNED), told.count(TrialState.COMPLETE)) == (3, 9)


def test_tpe_finds_the_good_end_of_a_range():
    _, records = sample(parse_space("plain_cnn", CONDITIONAL), "tpe", 40)
    assert np.median([record.choices["augment.strength"] for record in records[20:]]) > 0.7


@pytest.mark.parametrize("name", typing.get_args(SamplerName))
def test_a_finite_space_is_tried_once_through(name):
    space = parse_space(
        "plain_cnn", {"activation": ["leaky_relu", "silu"], "leak": [0.1, 0.2], "tta": [1, 2]}
    )
    sampler, records = sample(space, name, 100)
    assert len({json.dumps(record.settings) for record in records}) == len(records) == 6
    assert not sampler.has_more()


def test_trials_outside_a_narrowed_space_stay_out_of_its_study():
    _, records = sample(parse_space("plain_cnn", CONDITIONAL), "random", 12)
    sampler, _ = sample(
        parse_space("plain_cnn", CONDITIONAL | {"width": [16, 32]}), "tpe", 0, records
    )
    assert 0 < len(sampler.study.trials) == sum(record.choices["width"] != 8 for record in records)


@pytest.mark.parametrize("name", ["tpe", "gp"])
def test_a_sampler_learns_to_avoid_what_diverges(name):
    """The score rises right up to the edge, which draws a sampler that ignores failures over it."""
    space = parse_space("plain_cnn", {"leak": {"range": [0, 0.9]}, "dropout": {"range": [0, 0.9]}})

    def n_failed(trouble):
        sampler, failures = Sampler(space, name, True, 0, []), []
        for number in range(24 if name == "gp" else 80):
            point, _ = sampler.ask(number)
            failures.append(point["leak"] > 0.4)
            outcome = {"state": "complete", "score": point["leak"]}
            outcome = {"state": "failed", "trouble": trouble} if failures[-1] else outcome
            names = {"space": space.name, "family": space.name, "choices": point, "settings": point}
            sampler.tell(TrialRecord(number=number, **names, **outcome))
        return np.mean(failures[len(failures) // 2 :])

    assert n_failed("diverged") < min(0.5, n_failed(None) - 0.2)


@pytest.mark.parametrize("name", ["tpe", "random"])
def test_a_few_points_are_tried_in_the_order_written(name):
    space = parse_space("plain_cnn", {"width": [48, 16, 8, 32, 24]})
    sampler = Sampler(space, name, True, 0, [])
    assert [sampler.ask(number)[0]["width"] for number in range(5)] == [16, 48, 8, 32, 24]
