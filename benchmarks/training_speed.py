"""Samples a second in training, beside a plain float32 loop over the same network.

python -m benchmarks.training_speed [v2] [timm] [--batch-size N] [--size N] [--compile]

It runs on CUDA where there is one, in the precision that `auto` takes.
"""

import argparse
import os
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
from PIL import Image
from torch.nn import functional
from torchvision import transforms

from benchmarks.plain_v2 import PlainV2, Waves
from benchmarks.side_by_side import as_a_worker, median_seconds
from ensembling.table import Task
from trainables import team
from trainables.batches import Examples
from trainables.data.dataset import Fold, Sizes
from trainables.data.layout import Layout
from trainables.families import FAMILIES
from trainables.families.base import Allowance, Context
from trainables.feed import Feed
from trainables.stepping import Phase, Stepper, compiled

TASK = Task("binary", "label", ("no", "yes"))
RATE = 1e-3


def product_step(name, given, inputs, labels, layout, keep_rows):
    """A function that takes one step as a trial does, and the settings as they were resolved."""
    family, context, rows = FAMILIES[name], Context(layout, TASK), np.arange(len(inputs))
    settings, sizes = family.settings(epochs=1, **given), Sizes(1, len(rows), 0, 0, 0)
    with TemporaryDirectory() as timings:
        settings = family.resolve(settings, context, sizes, Allowance(), Path(timings))
    model = family.model(settings, context).train()
    no_columns, ones, none = np.empty((len(rows), 0), np.float32), np.ones(len(rows)), rows[:0]
    fold = Fold(0, "", inputs, no_columns, layout, TASK, rows, labels, ones, {}, none, none)
    feed = Feed(model.front, fold)
    model.front.load_state_dict(feed.front.state_dict())
    if keep_rows:
        feed.keep()
    wanted = model.target.encode(labels).to(team.device())
    examples = Examples(feed, rows, wanted, torch.ones_like(wanted[:, 0]), len(rows))
    phase = Phase(
        examples, model.target.loss, 1, settings.batch_size, settings, settings.weight_decay
    )
    step = Stepper(model, compiled(model) if settings.compile else model, phase, settings.precision)
    rng = np.random.default_rng(0)
    lessons = (lesson for _ in count() for lesson in examples.epoch(settings.batch_size, rng))
    return lambda: step(next(lessons), RATE), settings


def plain_step(network, dataset, batch_size, workers):
    device = team.device()
    endless = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**9)
    batches = iter(
        torch.utils.data.DataLoader(
            dataset,
            batch_size,
            sampler=endless,
            num_workers=workers,
            pin_memory=device.type == "cuda",
        )
    )
    optimiser = torch.optim.AdamW(network.to(device).train().parameters(), RATE)

    def step():
        inputs, wanted = (each.to(device, non_blocking=True) for each in next(batches))
        loss = functional.binary_cross_entropy_with_logits(network(inputs), wanted)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.detach()

    return step


def v2(options, labels, common):
    """The product whitens every batch anew, as it does when the rows do not fit in memory."""
    strain = np.random.default_rng(0).standard_normal((len(labels), 3, 4096), np.float32) * 1e-20
    given = common | {
        "branches": (0, 0, 1),
        "signal": {"whiten": True},
        "augment": {"strength": 0.4, "negate": True, "swap": (0, 1)},
    }
    layout = Layout(kind="signal", shape=(3, 4096), sample_rate=2048)
    ours = product_step("wave_cnn", given, strain, labels, layout, keep_rows=False)
    return *ours, PlainV2(), Waves(strain, labels)


def picture_transform():
    bicubic = transforms.InterpolationMode.BICUBIC
    return transforms.Compose(
        [
            transforms.RandomHorizontalFlip(),
            transforms.RandomAffine(15, (0.06, 0.06), (0.85, 1.2), 7, bicubic),
            transforms.ColorJitter(0.2, 0.2),
            transforms.ToTensor(),
            transforms.Normalize([0.5] * 3, [0.29] * 3),
        ]
    )


class Pictures(torch.utils.data.Dataset):
    """Already decoded, so that the plain loop pays only for its augmentation."""

    def __init__(self, pixels, labels):
        self.images = [Image.fromarray(each.transpose(1, 2, 0)) for each in pixels]
        self.labels = labels
        self.transform = picture_transform()

    def __len__(self):
        return len(self.images)

    def __getitem__(self, row):
        return self.transform(self.images[row]), np.float32([self.labels[row]])


def timm_network(options, labels, common):
    shape = (3, options.size, options.size)
    pixels = np.random.default_rng(0).integers(0, 256, (len(labels), *shape), np.uint8)
    given = common | {
        "backbone": options.backbone,
        "pretrained": False,
        "size": options.size,
        "augment": {"strength": 0.5, "symmetry": "mirror"},
    }
    layout = Layout(kind="image", shape=shape)
    ours = product_step("timm", given, pixels, labels, layout, keep_rows=True)
    plain = timm.create_model(options.backbone, num_classes=1, drop_rate=0.1)
    return *ours, plain, Pictures(pixels, labels)


CASES = {"v2": v2, "timm": timm_network}


def compare(case, options):
    """The plain loop's samples a second, the product's, and how the product ran."""
    labels = np.arange(8 * options.batch_size) % 2
    common = {"batch_size": options.batch_size, "compile": options.compile}
    ours, settings, network, dataset = CASES[case](options, labels, common)
    rivals = {
        "plain": plain_step(network, dataset, options.batch_size, options.workers),
        "ours": ours,
    }
    seconds = median_seconds(rivals, options.rounds, options.steps)
    assert all(step().isfinite() for step in rivals.values())
    how = settings.precision + ", compiled" * settings.compile
    return options.batch_size / seconds["plain"], options.batch_size / seconds["ours"], how


def parse(arguments=None):
    gpu = team.device().type == "cuda"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="v2|timm")
    parser.add_argument("--batch-size", type=int, default=256 if gpu else 32)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--size", type=int, default=224 if gpu else 64)
    parser.add_argument("--compile", action="store_true", help="as `auto` may in a long fold")
    workers = min(4, os.cpu_count()) if gpu else 0
    parser.add_argument("--workers", type=int, default=workers, help="of the plain DataLoader")
    parser.add_argument("--rounds", type=int, default=7)
    # Many, so that the batches which the DataLoader made ready meanwhile count for little.
    parser.add_argument("--steps", type=int, default=100 if gpu else 1, help="in each round")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    options = parse()
    as_a_worker()
    for case in options.cases:
        plain, ours, how = compare(case, options)
        print(
            f"{case}, batches of {options.batch_size}: plain {plain:.1f} samples a second, "
            f"unshaken ({how}) {ours:.1f}: {ours / plain:.2f}x"
        )
