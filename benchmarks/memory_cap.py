"""A whole search on signals several times larger than the memory that it may use.

python -m benchmarks.memory_cap FOLDER [--gigabytes 5] [--cap 2.5]

It needs Linux, and the right to make a memory cgroup. The cap holds for all the search's
processes together, with the page cache.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import yaml

SHAPE = (3, 16384)


def write_signals(folder, n_rows):
    rng = np.random.default_rng(0)
    labels, tone = np.arange(n_rows) % 2, np.sin(np.arange(SHAPE[1]) * 0.05, dtype=np.float32)
    with (folder / "x.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (n_rows, *SHAPE)}
        np.lib.format.write_array_header_1_0(file, header)
        for label in labels:
            row = rng.random(SHAPE, np.float32) - 0.5 + np.float32(0.02 * label) * tone
            file.write(row.tobytes())
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # Or it is cached for free.
    np.save(folder / "y.npy", labels)


def own_cgroup():
    """A new child of this process's memory cgroup, and the names of its limit and its peak."""
    lines = [line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines()]
    paths = {controller: path.lstrip("/") for _, controller, path in lines}
    name = f"unshaken-{os.getpid()}"
    if "memory" in paths:
        group = Path("/sys/fs/cgroup/memory", paths["memory"], name)
        return group, "memory.limit_in_bytes", "memory.max_usage_in_bytes"
    return Path("/sys/fs/cgroup", paths[""], name), "memory.max", "memory.peak"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--cap", type=float, default=2.5)
    options = parser.parse_args()
    folder = options.folder
    folder.mkdir(parents=True)
    write_signals(folder, round(options.gigabytes * 1e9 / (4 * np.prod(SHAPE))))
    settings = {"signal": {"downsample": 4}, "width": 4, "epochs": 1, "tta": 1, "first_stride": 8}
    data = {"train": "x.npy", "labels": "y.npy", "kind": "signal"}
    spec = {"data": data, "metric": "auc", "families": {"branch_cnn": settings}}
    spec |= {"folds": 2, "screen": 1, "threads": 1}
    (folder / "spec.yaml").write_text(yaml.safe_dump(spec))

    group, limit, peak = own_cgroup()
    group.mkdir()
    try:
        (group / limit).write_text(str(round(options.cap * 1e9)))
        start = time.monotonic()
        subprocess.run(
            [sys.executable, "-m", "platform.search", "spec.yaml", "--out", "out"],
            cwd=folder,
            check=True,
            preexec_fn=lambda: (group / "cgroup.procs").write_text(str(os.getpid())),
        )
        seconds, used = time.monotonic() - start, int((group / peak).read_text())
    finally:
        while (group / "cgroup.procs").read_text():
            time.sleep(1)
        group.rmdir()
    score = json.loads((folder / "out" / "summary.json").read_text())["score"]
    print(f"{options.gigabytes} GB in {seconds:.0f} s; peak {used / 1e9:.2f} GB; AUC {score:.3f}")


if __name__ == "__main__":
    main()
