"""How often the real-strain example's top score falls on a merger that was put there.

python -m benchmarks.real_strain_injections RECORDS OUT

OUT is where examples/real_strain/scan.py has run. Of the records only the spectra are used: each
scan is of 32 s of new Gaussian noise, with one new signal at a random time.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import unshaken
from examples.real_strain import scan as example

SNRS, SCANS = (8, 10, 13, 24), 20

if __name__ == "__main__":
    folder, out = map(Path, sys.argv[1:])
    gains = np.stack([record.whitening(2) for record in example.read_records(folder)])
    model, rate = unshaken.load(out / "run"), example.RATE
    random, generator = np.random.default_rng(1), torch.Generator().manual_seed(1)
    for snr in SNRS:
        spectra, offsets = example.draw_spectra(SCANS, generator), []
        mergers, snrs = np.full(SCANS, 1.5), np.full(SCANS, snr)
        for one in example.whitened_signals(spectra, random.choice(gains, SCANS), mergers, snrs):
            white, start = example.noise(32 * rate, random), random.integers(2 * rate, 27 * rate)
            white[:, start : start + 2 * rate] += one
            offsets.append(example.scan(model, white, out).idxmax() - start / rate - 1.5)
        found = np.abs(offsets) <= example.ON_TIME
        worst = np.abs(offsets)[found].max(initial=0)
        print(f"SNR {snr}: {found.sum()} of {SCANS} on the merger, at most {worst:.3f} s off")
