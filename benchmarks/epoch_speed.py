"""Images a second through whole epochs, beside ImageFolder, torchvision and a DataLoader.

python -m benchmarks.epoch_speed [32] [96] [224]

Both sides train the same network with AdamW in float32, on the same JPEG files and the same kinds
of augmentation. The cap is the network alone, in channels-last order, on one ready batch.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from torchvision.datasets import ImageFolder

from benchmarks.side_by_side import as_a_worker, median_seconds
from benchmarks.training_speed import TASK, picture_transform, product_step
from trainables.data import decoding
from trainables.data.layout import Layout
from trainables.families import FAMILIES
from trainables.families.base import Context

CASES = {
    32: ({"design": "wide", "width": 0.0625}, 1024, 64),
    96: ({"design": "cxxnet", "width": 0.125}, 384, 64),
    224: ({"design": "net_a", "width": 0.25, "head_width": 0.125}, 192, 32),
}
"""By size: the network, and the images in an epoch and in a batch."""


def write_files(folder, size, count):
    """Smooth noise, which takes about as many bytes as a photograph."""
    rng = np.random.default_rng(0)
    for row in range(count):
        (folder / str(row % 2)).mkdir(exist_ok=True)
        coarse = Image.fromarray(rng.integers(0, 256, (size // 8, size // 8, 3), np.uint8))
        coarse.resize((size, size)).save(folder / str(row % 2) / f"{row}.jpg", quality=90)


def plain_epoch(network, batches):
    optimiser = torch.optim.AdamW(network.train().parameters(), 1e-3)

    def epoch():
        for inputs, labels in batches:
            functional.binary_cross_entropy_with_logits(
                network(inputs)[:, 0], labels.float()
            ).backward()
            optimiser.step()
            optimiser.zero_grad()

    return epoch


def compare(folder, size):
    given, count, batch_size = CASES[size]
    given |= {"size": size, "batch_size": batch_size, "precision": "float32", "compile": False}
    given["augment"] = {"strength": 0.5, "symmetry": "mirror"}
    write_files(folder, size, count)
    files, layout = (
        ImageFolder(folder, picture_transform()),
        Layout(kind="image", shape=(3, size, size)),
    )

    start = time.perf_counter()
    pixels = np.stack(list(decoding.decode([Path(file) for file, _ in files.imgs], layout)))
    decoding_seconds = time.perf_counter() - start
    step, settings = product_step(
        "classic_cnn", given, pixels, np.array(files.targets), layout, True
    )

    def network():
        return FAMILIES["classic_cnn"].network(settings, Context(layout, TASK), layout.shape)

    def loader(workers):
        options = {"num_workers": workers, "persistent_workers": workers > 0}
        return torch.utils.data.DataLoader(files, batch_size, shuffle=True, **options)

    last = {"memory_format": torch.channels_last}
    ready = torch.randn(batch_size, *layout.shape).to(**last), torch.arange(batch_size) % 2
    rivals = {f"plain, {n} workers": plain_epoch(network(), loader(n)) for n in (0, 2)}
    rivals["ours"] = lambda: [step() for _ in range(count // batch_size)]
    rivals["network alone"] = plain_epoch(network().to(**last), [ready] * (count // batch_size))
    rates = {name: count / each for name, each in median_seconds(rivals, 5, 1).items()}
    plain = max(rate for name, rate in rates.items() if name.startswith("plain"))
    print(
        f"{size} px:",
        "; ".join(f"{name} {rate:.0f}" for name, rate in rates.items()),
        f"images a second. {rates['ours'] / plain:.2f}x, of at most",
        f"{rates['network alone'] / plain:.2f}x.",
        f"Decoding once: {count / decoding_seconds:.0f} a second",
        flush=True,
    )


if __name__ == "__main__":
    as_a_worker()
    for size in map(int, sys.argv[1:] or CASES):
        with TemporaryDirectory() as folder:
            compare(Path(folder), size)
