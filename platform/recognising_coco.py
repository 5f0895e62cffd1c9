"""Finding COCO files and their images, as the data set itself and labelling tools lay them out."""

import re
from dataclasses import replace
from pathlib import Path

from platform.found import Found, Hints
from platform.recognising import find_files, first_named
from platform.recognising_columns import add_columns
from trainables.data.coco import is_coco, read_rows

_WORDS = {"train": "train", "extra": "val", "test": "test"}
_COPIES = r"^(?P<original>.+?)(?:\.rf\.|$)"
"""Roboflow names its augmented copies of one picture alike up to `.rf.`."""


def coco_in(path: Path, hints: Hints) -> Found | None:
    """A folder that has a table of its own is left for that to describe."""
    if not (path.is_file() and is_coco(path)) and (not path.is_dir() or any(path.glob("*.[ct]sv"))):
        return None
    root = path if path.is_dir() else path.parent
    if path.is_file() and re.match("annot|train", root.name, re.I):
        root = root.parent
    files = [
        one for one in sorted([*root.glob("*.json"), *root.glob("*/*.json")]) if _has_boxes(one)
    ]
    train = path if path.is_file() else _of_part(files, "train") or next(iter(files), None)
    if train is None:
        return None
    others = [file for file in files if file != train]
    parts = {"train": train, **{part: _of_part(others, part) for part in ("extra", "test")}}
    found = Found(root, "boxes in a COCO file", metric="point_f1")
    folders = [each for each in (*root.glob("*"), *root.glob("images/*/")) if each.is_dir()]
    present = {part: file for part, file in parts.items() if file}
    frames = {part: read_rows(file, "file", "label") for part, file in present.items()}
    for part, file in present.items():
        near = first_named(folders, f"{_WORDS[part]}.*")
        column, folder = find_files(frames[part][["file"]], [near, file.parent, root])
        found.data[part] = file.relative_to(root).as_posix()
        if column and folder != root:
            found.data[f"{part}_files"] = folder.relative_to(root).as_posix()
    if parts["test"]:
        found.data["solution"] = found.data["test"]
    else:
        unlabelled = first_named(folders, "test.*")
        found.data["test"] = unlabelled and unlabelled.relative_to(root).as_posix()
    if parts["extra"]:
        found.remarks.append(f"{found.data['extra']} is trained on: the folds do the validating.")
    add_columns(
        found, frames["train"], train, None, None, ["file"], replace(hints, label=["label"])
    )
    if (
        "group" not in found.data
        and frames["train"]["file"].str.contains(".rf.", regex=False).any()
    ):
        found.data |= {"name_pattern": _COPIES, "group": "original"}
    return found


def _has_boxes(file: Path) -> bool:
    contents = file.read_bytes()
    return all(key in contents for key in (b'"images"', b'"annotations"', b'"bbox"'))


def _of_part(files: list[Path], part: str) -> Path | None:
    """By its own name or its folder's, as exports go either way."""
    in_folder = (file for file in files if file.parent.name.lower().startswith(_WORDS[part]))
    return first_named(files, f"(.*[\\W_])?{_WORDS[part]}.*") or next(in_folder, None)
