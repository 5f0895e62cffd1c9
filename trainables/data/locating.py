"""Finding the files that a table or a folder stands for."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd

from ensembling.errors import InputError, some_of, suggest
from trainables.data.decoding import KIND_OF_SUFFIX
from trainables.names import SEARCH_LOCK


def files_under(folder: Path, skip: Sequence[Path] = ()) -> list[Path]:
    """Every image or signal at any depth, in a fixed order, less what file browsers leave."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        if here in skip or SEARCH_LOCK in names:  # A search's output is never its data.
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        found += (
            here / name
            for name in sorted(names)
            if name[0] != "." and os.path.splitext(name)[1].lower() in KIND_OF_SUFFIX
        )
    return found


def locate(names: pd.Series[str], folder: Path, table: Path) -> list[Path]:
    """The file for each name: its path from `folder`, or else the one file below of that name."""
    index = FileIndex(folder)
    matches = {line: index.find(name) for line, name in zip(names.index, names, strict=True)}
    if missing := [line for line, found in matches.items() if not found]:
        first = names[missing[0]]
        hint = suggest(Path(first).name, [file.name for file in index.files[:2000]])
        raise InputError(
            f"{table}, line {missing[0]}: there is no file {first!r} in {folder}. "
            + (f"{hint} " if hint.startswith("Did") else "")
            + f"Lines without a file: {some_of(missing)}."
        )
    for line, found in matches.items():
        if len(found) > 1:
            raise InputError(
                f"{table}, line {line}: {names[line]!r} could be {some_of(found)}. Write the "
                "whole path, or name the folder: data.train_files and data.test_files in a spec, "
                "--files for predict."
            )
    return [found[0] for found in matches.values()]


class FileIndex:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find_path(self, name: str) -> list[Path]:
        file = os.path.join(self.folder, name.replace("\\", "/"))
        return [Path(file)] if os.path.isfile(file) else []

    def find(self, name: str) -> list[Path]:
        if found := self.find_path(name):
            return found
        *folders, last = folded(name).replace("\\", "/").removeprefix("./").split("/")
        return [
            file
            for file in self._by_name.get(last, [])
            if not folders or [*map(folded, file.parts[-len(folders) - 1 : -1])] == folders
        ]

    @cached_property
    def files(self) -> list[Path]:
        return files_under(self.folder)

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        by_name = defaultdict(list)
        for file in self.files:
            name = folded(file.name)
            by_name[name].append(file)
            by_name[name.rpartition(".")[0]].append(file)
        return dict(by_name)


def folded(name: str) -> str:
    """macOS and Windows ignore letter case in file names, and macOS splits their accents."""
    return unicodedata.normalize("NFKC", name).casefold()
