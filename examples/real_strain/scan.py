"""Trains on simulated mergers, and scans LIGO's open data for real ones. See docs/real-strain.md.

python examples/real_strain/scan.py RECORDS OUT

RECORDS is a folder of GWOSC files, in pairs such as H-H1_*-32.hdf5 and L-L1_*-32.hdf5.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy import fft, ndimage, signal, special

import unshaken
from trainables.simulation.segment import SAMPLE_RATE, SHAPE, STRAIN_UNIT
from trainables.simulation.signals import draw_sources, project

RATE, WINDOW, STRIDE = 512, 256, 8  # Samples a second, a row, and between a scan's rows.
BAND = ([25, 35, 236, 256], [0, 1, 1, 0])  # The gain at each of these frequencies.
MERGER, JITTER = 0.375, 0.075  # A positive row's merger is so many seconds in, give or take.
SNRS = (6, 24)
EDGE = 2  # Seconds at each end of a record that whitening spoils.
# GPS times, from GWOSC. They only mark the finished scan.
EVENTS = {
    "GW150914": 1126259462.44,
    "LVT151012": 1128678900.44,
    "GW151226": 1135136350.65,
    "GW170104": 1167559936.60,
}
ON_TIME, APART = 0.1, 0.5  # Seconds from the merger to count as on it, and between peaks.


@dataclass(frozen=True)
class Record:
    start: float  # GPS time.
    rate: int
    strain: np.ndarray  # (2, samples) for Hanford and Livingston, in STRAIN_UNIT.

    def whitening(self, seconds):
        """The gain, (2, bins), that gives so long a stretch of this noise a flat spectrum."""
        # The median keeps a merger or a glitch out of the estimate.
        known, power = signal.welch(self.strain, self.rate, nperseg=2 * self.rate, average="median")
        wanted = fft.rfftfreq(seconds * RATE, 1 / RATE)
        return np.stack([np.interp(wanted, known, one) ** -0.5 for one in power])

    def whitened(self):
        """At RATE, with the loudness of `noise`."""
        samples = self.strain.shape[1]
        gain = self.whitening(samples // self.rate)
        spectrum = fft.rfft(self.strain * signal.windows.tukey(samples, EDGE * self.rate / samples))
        white = band_passed(spectrum[:, : gain.shape[1]] * gain)
        expected = np.median(np.abs(noise(2**16, np.random.default_rng(0))))
        return (
            white * expected / np.median(np.abs(white[:, EDGE * RATE : -EDGE * RATE]), 1)[:, None]
        )


def read_records(folder):
    records = []
    for hanford in sorted(Path(folder).glob("H-H1_*.hdf5")):
        livingston = hanford.with_name(hanford.name.replace("H-H1_", "L-L1_", 1))
        if not livingston.exists():
            raise unshaken.InputError(f"{hanford} has no {livingston.name} beside it.")
        with h5py.File(hanford) as first, h5py.File(livingston) as second:
            strain = np.stack([file["strain/Strain"][:] for file in (first, second)])
            axis = dict(first["strain/Strain"].attrs)
        if not np.isfinite(strain).all():
            raise unshaken.InputError(f"{hanford} or {livingston.name} has gaps.")
        records.append(Record(axis["Xstart"], round(1 / axis["Xspacing"]), strain / STRAIN_UNIT))
    if not records:
        raise unshaken.InputError(f"{folder} has no file named like H-H1_*.hdf5.")
    return records


def band_passed(spectra):
    frequencies = np.linspace(0, RATE / 2, spectra.shape[-1])
    return fft.irfft(spectra * np.interp(frequencies, *BAND).astype(np.float32))


def noise(samples, random):
    """(2, samples) of Gaussian noise that had a variance of 1 before the band-pass."""
    return band_passed(fft.rfft(random.standard_normal((2, samples), np.float32)))


def draw_spectra(count, generator):
    """Of 2 s in the two LIGO detectors, (count, 2, bins), with the merger 1.5 s in."""
    sources = replace(draw_sources(count, generator), merger_time=torch.full((count,), 1.5))
    strain = project(sources, torch.ones(count))[:, :2].numpy()
    seconds = SHAPE[1] // SAMPLE_RATE
    taper = signal.windows.tukey(SHAPE[1], 0.25).astype(np.float32)
    return fft.rfft(strain * taper)[..., : seconds * RATE // 2 + 1]


def whitened_signals(spectra, gains, mergers, snrs):
    """2 s each, merging at these times, with these network SNRs against `noise`."""
    turn = -2 * np.pi * fft.rfftfreq(2 * RATE, 1 / RATE) * (mergers - 1.5)[:, None, None]
    white = band_passed(spectra * gains * np.exp(1j * turn))
    return white * (snrs / np.linalg.norm(white, axis=(1, 2)))[:, None, None]


def write_training_set(records, folder, sources=16_000, uses=5):
    """Half of the rows have a merger at MERGER. Of the others, one in five has one elsewhere."""
    random, generator = np.random.default_rng(0), torch.Generator().manual_seed(0)
    gains = np.stack([record.whitening(2) for record in records])
    rows, tables, batch = [], [], 100
    for number in range(sources // batch):
        spectra = draw_spectra(batch, generator).repeat(uses, axis=0)
        count = len(spectra)
        on_time = np.arange(count) < count * 5 // 6
        misses = random.choice([-1, 1], count) * random.uniform(2 * JITTER, 5 * JITTER, count)
        offsets = np.where(on_time, random.uniform(-JITTER, JITTER, count), misses)
        snrs = np.exp(random.uniform(*np.log(SNRS), count))
        signals = whitened_signals(spectra, random.choice(gains, count), 1 + MERGER + offsets, snrs)
        labels = np.pad(on_time, (0, 2 * on_time.sum() - count)).astype(int)
        some = noise(len(labels) * WINDOW, random).reshape(2, -1, WINDOW).swapaxes(0, 1)
        some[:count] += signals[..., RATE : RATE + WINDOW]
        rows.append(some)
        # All uses of a source share a fold.
        tables.append(pd.DataFrame({"label": labels, "fold": number % 2}))
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "rows.npy", np.concatenate(rows))
    pd.concat(tables).to_csv(folder / "labels.csv", index=False)


def scan(model, white, folder):
    """By seconds into the record, the mean log-odds of the rows that have that time near MERGER."""
    starts = np.arange(EDGE * RATE, white.shape[1] - EDGE * RATE - WINDOW, STRIDE)
    np.save(folder / "scan.npy", np.stack([white[:, at : at + WINDOW] for at in starts]))
    log_odds = special.logit(
        model.scores(folder / "scan.npy")[:, 0].astype(float).clip(1e-7, 1 - 1e-7)
    )
    smooth = ndimage.uniform_filter1d(log_odds, 2 * int(JITTER * RATE / STRIDE) + 1)
    return pd.Series(smooth, starts / RATE + MERGER)


def judge(scores, merger):
    """Where the top score is, and how the merger's ranks among the peaks elsewhere."""
    distance = np.abs(scores.index - merger)
    peaks, _ = signal.find_peaks(scores, distance=APART * RATE / STRIDE)
    others = scores.iloc[peaks[distance[peaks] > ON_TIME]]
    own = scores[distance <= ON_TIME].max()
    return {
        "top at (s)": scores.idxmax(),
        "offset (s)": scores.idxmax() - merger,
        "merger's rank": 1 + int((others > own).sum()),
        "merger's score": own,
        "best elsewhere": others.max(),
    }


def report(records, scans, out):
    """Writes the plot, and returns a table of the known events."""
    figure, table = Figure(figsize=(8, 0.6 + 1.5 * len(scans)), layout="constrained"), {}
    panels = figure.subplots(len(scans), squeeze=False, sharey=True)[:, 0]
    for panel, record, scores in zip(panels, records, scans, strict=True):
        title = f"From GPS {record.start}"
        for name, time in EVENTS.items():
            if scores.index[0] < (merger := time - record.start) < scores.index[-1]:
                table[name], title = judge(scores, merger), f"{title}, with {name} shaded"
                panel.axvspan(merger - ON_TIME, merger + ON_TIME, color="orange", alpha=0.5, lw=0)
        panel.plot(scores, linewidth=0.8)
        panel.plot(scores.idxmax(), scores.max(), "k.")
        panel.set_title(title, loc="left", fontsize=10)
        panel.set_ylabel("Log-odds")
    panels[-1].set_xlabel("Seconds. The dot is the top score. Strain: LIGO, through GWOSC.")
    figure.savefig(out / "scan.png", dpi=100)
    return pd.DataFrame.from_dict(table, orient="index")


def train(records, out, **sizes):
    write_training_set(records, out / "simulated", **sizes)
    unshaken.search(Path(__file__).with_name("spec.yaml"), data=out / "simulated", out=out / "run")
    return unshaken.load(out / "run")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("records", type=Path)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    records = read_records(given.records)
    model = train(records, given.out)
    scans = [scan(model, record.whitened(), given.out) for record in records]
    print(f"\n{report(records, scans, given.out).round(2).to_string()}")
    print(f"The plot is {given.out / 'scan.png'}.")
