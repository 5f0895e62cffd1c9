"""Tiny pages of three shapes, and settings that learn them in a moment."""

import numpy as np
import pandas as pd
from PIL import Image

from ensembling.boxes.pages import pages_of
from ensembling.table import Task, Truth
from platform.spec_files import merged

NAMES = ("U+3042", "U+3044", "U+3046")
TASK = Task("detection", "labels", NAMES)
WIDTH, HEIGHT = 96, 128


def draw(rng, is_empty):
    """Two columns of a block, a ring and a cross, which mostly follow one another in that order."""
    pixels, cell = rng.integers(200, 240, (HEIGHT, WIDTH), dtype=np.uint8), []
    label = rng.integers(3)
    for left in () if is_empty else (56, 14):
        for top in (8, 48, 88):
            x, y, label = left + rng.integers(3), top + rng.integers(6), (label + 1) % 3
            mark = pixels[y : y + 30, x : x + 24]
            if label == 2:
                mark[12:18] = mark[:, 9:15] = 30
            else:
                mark[:] = 30
                mark[6:-6, 6:-6] = 220 if label else 30
            cell.append(f"{NAMES[label]} {x} {y} 24 30")
    return Image.fromarray(pixels), " ".join(cell)


def write_pages(folder, train=18, test=4):
    """In the Kuzushiji competition's layout. The last page of each part is empty."""
    rng = np.random.default_rng(0)
    for part, count, table in (("train", train, "train.csv"), ("test", test, "solution.csv")):
        (folder / f"{part}_images").mkdir(parents=True)
        rows = []
        for number in range(count):
            name = f"{100 + number % 3 if part == 'train' else 900}_{number:03d}"
            image, cell = draw(rng, is_empty=number == count - 1)
            image.save(folder / f"{part}_images" / f"{name}.png")
            rows.append((name, cell))
        frame = pd.DataFrame(rows, columns=["image_id", "labels"])
        frame.to_csv(folder / table, index=False)
    frame[::-1].assign(labels="U+003F 1 1").to_csv(folder / "sample_submission.csv", index=False)
    return folder


def quick(epochs=2, **changes):
    small = {"width": 4, "blocks": [0, 1, 1, 0], "crop": None, "hidden": 32, "batch_size": 4}
    small |= {"epochs": epochs, "precision": "float32", "learning_rate": 0.02}
    settings = {
        "proposer": small,
        "classifier": small | {"boxes": 16},
        "augment": {"strength": 0.2},
    }
    return merged(settings, changes)


def every_part(epochs=2, **changes):
    corrector = {"epochs": 2, "width": 4, "apply": "always", "share": 0.3, "reach": 0.7}
    parts = {"classifier": {"copies": 2}, "pseudo_label": {"rounds": 1}, "corrector": corrector}
    parts |= {"augment": {"ghost": 0.5}, "detect": {"scales": [1, 1.25]}}
    return quick(epochs, **merged(parts, changes))


def spec(root, settings, **changes):
    data = {"root": str(root), "train_files": "train_images", "test": "test_images", "size": 48}
    data |= {"file": "image_id", "label": "labels", "name_pattern": r"(?P<book>\d+)_"}
    data |= {"group": "book"} | changes.pop("data", {})
    return {"data": data, "metric": "point_f1", "families": {"faster_rcnn": settings}} | changes


def boxes(*rows):
    """From left, top, right, bottom and label, and perhaps a confidence."""
    return np.array([(*row, 1)[:6] for row in rows], float).reshape(-1, 6)


def truth_of(pages, **more):
    return Truth(np.arange(len(pages)).astype(str).astype(object), pages_of(pages), **more)


def same_pages(first, second):
    return all(np.array_equal(*pair) for pair in zip(first, second, strict=True))
