"""The constant-Q transform at G2Net's settings, beside nnAudio's.

python -m benchmarks.cqt_speed
"""

import warnings
from functools import partial

import torch
from nnAudio.features import CQT1992v2

from benchmarks.side_by_side import as_a_worker, median_seconds
from trainables import team
from trainables.settings import Signal
from trainables.transforms.filter_bank import FilterBank, Scalogram, kernels

RATE, SAMPLES, ROWS = 2048, 4096, 32


def main():
    as_a_worker()
    torch.backends.cudnn.allow_tf32 = False  # Or nnAudio's result on a GPU has only 10 bits.
    settings, device = Signal(picture="cqt", band=(20, 1000)), team.device()
    signals = torch.randn(ROWS, 3, SAMPLES, device=device)
    with warnings.catch_warnings(action="ignore"):
        theirs = CQT1992v2(RATE, 8, 20, 1000, None, 48, 0.25, window="flattop", verbose=False)
    ours = FilterBank(kernels(settings, SAMPLES, RATE), SAMPLES, settings.hop)
    rivals = {
        "nnAudio, 271 x 513": partial(theirs.to(device), signals.flatten(0, 1)),
        "unshaken, 271 x 513": partial(ours.to(device), signals.flatten(0, 1)),
    }
    expected, found = (work() for work in rivals.values())
    print(f"largest difference: {(found - expected).abs().max() / expected.max():.1e} of the peak")
    for size in (256, 128, 64):
        picture = Scalogram(settings, SAMPLES, RATE, size).to(device)
        rivals[f"unshaken, scaled picture of {size}"] = partial(picture, signals)
    seconds = median_seconds(rivals, rounds=7, calls=20 if signals.is_cuda else 1)
    for name, each in seconds.items():
        ratio = seconds["nnAudio, 271 x 513"] / each
        print(f"{name:34}{1000 * each / (3 * ROWS):8.3f} ms a wave{ratio:7.1f}x")


if __name__ == "__main__":
    main()
