import numpy as np
import pytest
import torch

from benchmarks.matched_filter import MatchedFilter
from trainables.simulation.noise import draw_noise
from trainables.simulation.segment import SAMPLE_RATE, STRAIN_UNIT
from trainables.simulation.signals import draw_signals


def strain(scaled):
    return scaled.numpy() * np.float32(STRAIN_UNIT)


@pytest.fixture(scope="module")
def bank():
    return MatchedFilter(strain(draw_noise(200, torch.Generator().manual_seed(0))), proposals=300)


def test_the_score_of_a_bare_signal_is_a_little_below_its_optimal_snr(bank):
    signals = draw_signals(torch.full((16,), 10.0), torch.Generator().manual_seed(5))
    recovered = bank(strain(signals)) / 10
    assert recovered.max() < 1.01
    assert np.median(recovered) > 0.93


def test_noise_scores_below_clear_signals(bank):
    generator = torch.Generator().manual_seed(6)
    rows = draw_noise(16, generator)
    rows[8:] += draw_signals(torch.full((8,), 12.0), generator)
    scores = bank(strain(rows))
    assert 4 < scores[:8].min() < scores[:8].max() < 7.5 < scores[8:].min()


def test_detectors_add_up_only_within_the_time_that_light_takes(bank):
    signal = draw_signals(torch.tensor([10.0]), torch.Generator().manual_seed(7))[0, 0]
    rows = torch.zeros(3, 3, len(signal))
    rows[:, 0] = signal
    for row, seconds in ((1, 0.008), (2, 0.06)):
        early = round(seconds * SAMPLE_RATE)
        rows[row, 1, :-early] = signal[early:]
    alone, together, apart = bank(strain(rows))
    assert together / alone == pytest.approx(2**0.5, rel=0.03)
    assert apart / alone < 1.1
