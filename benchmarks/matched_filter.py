"""A coincident matched-filter bank: the classical search, as a baseline on the simulated data.

    python -m benchmarks.matched_filter [--train 1000] [--test 1000] [--snr 4 12] [--seed 0]

prints the bank's size and matches, the AUC on the test rows and the time a sample. From Python:

    bank = MatchedFilter(negatives)  # (M, 3, 4096) training rows without a signal. Takes seconds.
    scores = bank(rows)              # (N, 3, 4096) decoded strain to (N,). Time this call alone.

or `matched_filter(rows, negatives)` for both at once. A score is the network's signal-to-noise
ratio (SNR), not a probability. Give it 300 negatives or more; it uses at most 2,000.

The templates are the simulator's own waveforms, over its masses and spins, and only the times at
which it puts mergers are searched: what a network can learn from the labels, the bank is told.
Like the first stage of a real search, it asks the detectors to agree on the template and the time,
but not on phase and amplitude, and it takes the best template instead of averaging over them. So
it is a strong baseline, and not the optimal detector.

The bank has about 900 templates, placed at a minimal match of 0.97 among 6,000 random binaries.
94% of new binaries reach that match. With `proposals=24_000`, 98% do, from 1,450 templates, and the
AUC rises by 0.001.
"""

import argparse
import time

import numpy as np
import torch
from scipy.signal.windows import tukey
from sklearn.metrics import roc_auc_score
from torch.nn.functional import max_pool1d

from trainables.simulation.observations import Simulation, observe
from trainables.simulation.segment import SAMPLE_RATE, SHAPE, STRAIN_UNIT
from trainables.simulation.signals import MERGER_TIMES, draw_sources
from trainables.simulation.waveform import phenom_b

MINIMAL_MATCH = 0.97
PROPOSALS = 6000
SAMPLES = SHAPE[1]
FREQUENCIES = torch.arange(0, 512, SAMPLE_RATE / SAMPLES)
LOWEST_HZ = 20
SNR_RATE = 1024  # Complex samples a second.
LAGS = SNR_RATE * SAMPLES // SAMPLE_RATE
# Light takes 21 ms from the Earth's centre, and 10 and 27 ms from Hanford to Livingston and Virgo.
FROM_CENTRE, TO_LIVINGSTON, TO_VIRGO = 22, 11, 28  # In samples of the SNR series.
ROWS_A_BATCH = 16  # Their SNR series stay in the CPU's cache.


def matched_filter(rows, negatives):
    return MatchedFilter(negatives)(rows)


class MatchedFilter:
    def __init__(self, negatives, minimal_match=MINIMAL_MATCH, proposals=PROPOSALS):
        negatives = negatives[:2000]
        power = sum(extended_spectra(some).abs().square().sum(0) for some in batches(negatives))
        self.noise = (power / len(negatives)).sqrt()  # (3, bins of the extended row)
        # (3, 1): with this, noise has a mean squared SNR of 2, one for each phase.
        in_band = self.whiten(negatives[:256])[..., FREQUENCIES >= LOWEST_HZ]
        self.scale = (2 / in_band.abs().square().mean((0, 2))).sqrt()[:, None]
        proposed, durations = self.draw_templates(proposals, seed=0)
        self.templates = proposed[place(proposed[:, 0], durations, minimal_match)]

    def __call__(self, rows):
        return torch.cat([self.score(self.whiten(some)) for some in batches(rows)]).numpy()

    def whiten(self, rows):
        """Spectra at FREQUENCIES, (rows, 3, bins)."""
        white = torch.fft.irfft(extended_spectra(rows) / self.noise)
        return torch.fft.rfft(white[..., SAMPLES // 2 : -SAMPLES // 2])[..., : len(FREQUENCIES)]

    def draw_templates(self, count, seed):
        """Whitened and of length 1, (count, 3, bins), and how long each chirps from 40 Hz."""
        sources = draw_sources(count, torch.Generator().manual_seed(seed))
        wave = phenom_b(sources.masses, sources.spins, FREQUENCIES.clamp(min=LOWEST_HZ))
        # A longer template would wrap round from the start of the row to its end.
        fade = ((wave.time + MERGER_TIMES[1]) / (MERGER_TIMES[1] - MERGER_TIMES[0])).clamp(0, 1)
        spectra = torch.polar(wave.amplitude * fade * (FREQUENCIES >= LOWEST_HZ), -wave.phase)
        white = spectra[:, None] / self.noise[:, ::2][:, : len(FREQUENCIES)]
        lengths = torch.view_as_real(white).square().sum((-2, -1)).sqrt()
        return white / lengths[..., None], -wave.time[:, FREQUENCIES == 40][:, 0]

    def score(self, white):
        """The highest network SNR over templates and times that light can join."""
        first, last = (round(seconds * SNR_RATE) for seconds in MERGER_TIMES)
        times = slice(first - FROM_CENTRE - TO_VIRGO, last + FROM_CENTRE + TO_VIRGO + 1)
        white, best = white * self.scale, torch.zeros(len(white))
        product = white.new_zeros(len(white), 3, LAGS)
        for template in self.templates.conj_physical():
            torch.mul(white, template, out=product[..., : len(FREQUENCIES)])
            series = torch.fft.ifft(product, norm="forward")[..., times]
            hanford, livingston, virgo = (series.real.square() + series.imag.square()).unbind(1)
            total = loudest_near(livingston, TO_LIVINGSTON) + loudest_near(virgo, TO_VIRGO)
            total += hanford
            best = torch.maximum(best, total[:, TO_VIRGO:-TO_VIRGO].amax(1))
        return best.sqrt()

    def fitting_factors(self, count):
        """The best match in the bank, in Hanford's noise, of each of so many new binaries."""
        new, _ = self.draw_templates(count, seed=1)
        return np.array([matches(self.templates[:, 0], one).max().item() for one in new[:, 0]])


def batches(rows):
    return (rows[start : start + ROWS_A_BATCH] for start in range(0, len(rows), ROWS_A_BATCH))


def extended_spectra(rows):
    """Of rows reflected about their ends and tapered, so that the seismic wall does not leak."""
    strain = np.asarray(rows, np.float32) / np.float32(STRAIN_UNIT)
    extended = np.pad(strain, [(0, 0), (0, 0), (SAMPLES // 2,) * 2], "reflect", reflect_type="odd")
    return torch.fft.rfft(torch.from_numpy(extended * tukey(2 * SAMPLES, 0.5).astype(np.float32)))


def loudest_near(power, reach):
    return max_pool1d(power[:, None], 2 * reach + 1, stride=1, padding=reach)[:, 0]


def matches(spectra, one):
    """Overlaps at the best time and phase. Times are the search's own, so their loss counts."""
    series = torch.fft.ifft(spectra * one.conj(), LAGS, norm="forward")
    near = torch.cat([series[:, :64], series[:, -64:]], dim=1)  # Both merge at time 0.
    return near.abs().amax(1)


def place(proposed, durations, minimal_match):
    """Stochastic placement: the positions of the proposals that no earlier template matches."""
    uncovered, chosen = torch.ones(len(proposed), dtype=torch.bool), []
    for at in range(len(proposed)):
        if uncovered[at]:
            chosen.append(at)
            # Sparing chirps of another length saves time, and at worst adds a template.
            rivals = (uncovered & ((durations - durations[at]).abs() < 0.04)).nonzero()[:, 0]
            uncovered[rivals] = matches(proposed[rivals], proposed[at]) < minimal_match
    return chosen


def simulated(simulation, part):
    chunks = list(observe(simulation, part))
    return np.concatenate([c.strain for c in chunks]), np.concatenate([c.labels for c in chunks])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--train", type=int, default=1000)
    parser.add_argument("--test", type=int, default=1000)
    parser.add_argument("--snr", type=float, nargs=2, default=(4, 12))
    parser.add_argument("--seed", type=int, default=0)
    simulation = Simulation(**vars(parser.parse_args()))
    train, train_labels = simulated(simulation, "train")
    test, test_labels = simulated(simulation, "test")
    started = time.perf_counter()
    bank = MatchedFilter(train[train_labels == 0])
    placed = time.perf_counter()
    scores = bank(test)
    milliseconds = 1000 * (time.perf_counter() - placed) / len(test)
    factors = bank.fitting_factors(300)
    print(
        f"{len(bank.templates)} templates at a minimal match of {MINIMAL_MATCH}, placed in "
        f"{placed - started:.0f} s. Of {len(factors)} new binaries, "
        f"{np.mean(factors >= MINIMAL_MATCH):.1%} reach it: median {np.median(factors):.3f}, "
        f"lowest {factors.min():.3f}.\n"
        f"AUC {roc_auc_score(test_labels, scores):.4f} on {len(test):,} rows, "
        f"{milliseconds:.1f} ms a sample on {torch.get_num_threads()} threads."
    )
