"""Finding the files that a table or a folder stands for."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import pandas as pd

from ensembling.errors import InputError, some_of, suggest
from trainables.data.decoding import is_readable_type


def files_under(folder: Path) -> list[Path]:
    """Every image or signal at any depth, in a fixed order, less what file browsers leave."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        files = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        found += filter(is_readable_type, files)
    return found


def locate(names: "pd.Series[str]", folder: Path, table: Path) -> list[Path]:
    """The file for each name: its path from `folder`, or else the one file below of that name."""
    index = _Index(folder)
    matches = {line: index.find(name) for line, name in zip(names.index, names, strict=True)}
    missing = [line for line, found in matches.items() if not found]
    if missing:
        first = names[missing[0]]
        hint = suggest(Path(first).name, list(index.by_name)[:2000]) if index.by_name else ""
        raise InputError(
            f"{table}, line {missing[0]}: there is no file {first!r} in {folder}. "
            + (f"{hint} " if hint.startswith("Did") else "")
            + f"Lines without a file: {some_of(missing)}."
        )
    for line, found in matches.items():
        if len(found) > 1:
            raise InputError(
                f"{table}, line {line}: {names[line]!r} could be {some_of(found)}. Write the "
                "whole path, or name the folder in data.train_files and data.test_files."
            )
    return [found[0] for found in matches.values()]


class _Index:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find(self, name: str) -> list[Path]:
        name = name.strip().replace("\\", "/")
        file = self.folder / name
        if os.path.isfile(file):
            return [file]
        ending = Path(name).parts
        return [
            found
            for found in self.by_name.get(Path(name).name, [])
            if found.parts[-len(ending) : -1] == ending[:-1]
        ]

    @cached_property
    def by_name(self) -> dict[str, list[Path]]:
        by_name = defaultdict(list)
        for file in files_under(self.folder):
            by_name[file.name].append(file)
            by_name[file.stem].append(file)
        return dict(by_name)
