"""Small generated images, for the benchmarks of the search."""

import numpy as np
import pandas as pd
from PIL import Image


def write_images(folder, n_train, n_test, side=16, informative=True, seed=0):
    """Noise, with a brighter top half in one of two classes if `informative`."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(n_train + n_test) % 2)
    names = [f"files/{row // 1000}/{row}.png" for row in range(len(labels))]
    for name, label in zip(names, labels, strict=True):
        pixels = rng.integers(0, 200, (side, side), dtype=np.uint8)
        pixels[: side // 2] += np.uint8(8 * label * informative)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name, compress_level=1)
    table = pd.DataFrame({"file": names, "label": labels})
    table[:n_train].to_csv(folder / "train.csv", index=False)
    table[n_train:].to_csv(folder / "solution.csv", index=False)
    table[n_train:][["file"]].to_csv(folder / "test.csv", index=False)
    return folder
