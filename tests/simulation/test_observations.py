import re

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from scipy import signal
from sklearn.metrics import roc_auc_score

from trainables.simulation.observations import (
    SAMPLE_RATE,
    SHAPE,
    Observations,
    Simulation,
    observe,
)


def gather(part="train", **settings):
    chunks = list(observe(Simulation(**settings), part))
    return Observations(
        [sample_id for chunk in chunks for sample_id in chunk.ids],
        np.concatenate([chunk.strain for chunk in chunks]),
        np.concatenate([chunk.labels for chunk in chunks]),
    )


@pytest.fixture(scope="module")
def train():
    return gather(train=600)


def test_shapes_types_and_balance(train):
    assert train.strain.shape == (600, *SHAPE)
    assert (train.strain.dtype, train.labels.dtype) == (np.float32, np.int64)
    assert np.bincount(train.labels).tolist() == [300, 300]


def test_strain_has_the_scale_of_the_competition(train):
    hanford, livingston, virgo = np.median(np.abs(train.strain).max(2), axis=0)
    assert 0.7e-20 < hanford < 2e-20
    assert 0.7e-20 < livingston < 2e-20
    assert 2e-21 < virgo < 6e-21


def test_ids_and_samples_never_repeat(train):
    test = gather("test", test=300)
    assert all(re.fullmatch("[0-9a-f]{10}", sample_id) for sample_id in train.ids + test.ids)
    assert len({*train.ids, *test.ids}) == 900
    assert len({row[0, :4].tobytes() for row in [*train.strain, *test.strain]}) == 900


def test_ids_order_and_raw_power_do_not_give_the_label_away(train):
    numbers = np.array([int(sample_id, 16) for sample_id in train.ids])
    rows, power = np.arange(600), train.strain.astype(np.float64).var((1, 2))
    for clue in (numbers, numbers % 2, rows, rows % 2, power):
        assert roc_auc_score(train.labels, clue) == pytest.approx(0.5, abs=0.09)


def test_the_positive_rows_are_those_with_a_signal():
    loud = gather(train=70, snr=(200, 200))
    strain = loud.strain.astype(np.float64)
    frequencies, power = signal.periodogram(strain, SAMPLE_RATE, ("tukey", 0.06))
    in_band = power[..., (frequencies > 40) & (frequencies < 200)].sum((1, 2))
    assert in_band[loud.labels == 1].min() > in_band[loud.labels == 0].max()


def test_a_seed_fixes_the_data_whatever_the_threads_and_the_other_part():
    threads, runs = torch.get_num_threads(), []
    try:
        for count in (1, 2, 3):
            torch.set_num_threads(count)
            runs.append(gather("test", test=70, train=10 * count))
    finally:
        torch.set_num_threads(threads)
    for run in runs[1:]:
        assert run.ids == runs[0].ids
        np.testing.assert_array_equal(run.labels, runs[0].labels)
        np.testing.assert_array_equal(run.strain, runs[0].strain)


def test_another_seed_gives_other_data():
    first, second = gather(train=20, seed=0), gather(train=20, seed=1)
    assert set(first.ids).isdisjoint(second.ids)
    assert (first.strain != second.strain).mean() > 0.99


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train": 1}, "greater than or equal to 2"),
        ({"seed": -1}, "greater than or equal to 0"),
        ({"snr": (0, 4)}, "greater than 0"),
        ({"snr": (4, float("nan"))}, "snr.1"),
        ({"snr": (14, 4)}, r"lowest ratio comes first, as in \[4, 14\]"),
        ({"rows": 10}, "Extra inputs"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        Simulation(**settings)
