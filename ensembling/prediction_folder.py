"""A folder of prediction files, one a model, with each model's test file found by its name."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from ensembling.csv_tables import fold_name
from ensembling.errors import InputError, some_of, suggest
from ensembling.gathering import Gathering, Source
from ensembling.prediction_files import SUFFIXES, Part

_OOF_WORDS = {"oof", "oofs"}
_TEST_WORDS = {"sub", "subs", "submission", "test"}
_FILLER_WORDS = {"pred", "preds", "prediction", "predictions"}


@dataclass(frozen=True)
class PredictionFolder:
    oof: dict[str, Path]
    """By the member's name."""
    test: dict[str, Path]
    sample_submission: Path | None
    notes: tuple[str, ...]

    @classmethod
    def scan(cls, oof: Path, test: Path | None, besides: Iterable[Path]) -> PredictionFolder:
        """Pairs `oof_x` with `sub_x` or `test_x`, or with the file of the same name in `test`."""
        known = {path.resolve() for path in besides}
        files = [file for file in _files(oof) if file.resolve() not in known]
        apart = test is not None and test.resolve() != oof.resolve()
        tests = _files(test or oof)
        samples = [file for file in (*tests, *files) if fold_name(file.stem) == "samplesubmission"]
        files, tests = ([file for file in some if file not in samples] for some in (files, tests))

        marked = [file for file in files if _words(file) & _OOF_WORDS]
        members = marked or [file for file in files if apart or not _words(file) & _TEST_WORDS]
        if not members:
            raise InputError(
                f"{oof} has no files of out-of-fold predictions ({some_of(SUFFIXES)})."
            )
        by_name = _by_name(members)
        names = {name.casefold(): name for name in by_name}
        tests = [
            file
            for file in tests
            if (apart or (file not in members and _words(file) & (_TEST_WORDS | _FILLER_WORDS)))
            and _name(file).casefold() in names
        ]
        paired = {names[name.casefold()]: file for name, file in _by_name(tests).items()}
        if apart and not paired:
            raise InputError(
                f"No file in {test} is named like one in {oof}. For {members[0].name}, the test"
                f" file is {members[0].name} or sub_{_name(members[0])}{members[0].suffix}."
            )
        ignored = [file.name for file in files if file not in (*members, *tests)]
        note = f"{some_of(ignored)} in {oof} matched no member and went unused."
        sample = next((file for file in samples if file.suffix.lower() == ".csv"), None)
        return cls(by_name, paired, sample, (note,) if ignored else ())

    def gather(self, gathering: Gathering, chosen: Sequence[str]) -> None:
        """`chosen` holds names or patterns such as `lgb*`; if it is empty, every member."""
        chosen = [
            pattern.strip()
            for text in chosen
            for pattern in ([text] if text in self.oof else text.split(","))
        ]
        for pattern in chosen:
            if not any(_matches(name, pattern) for name in self.oof):
                raise InputError(f"There is no member {pattern!r}. {suggest(pattern, self.oof)}")
        names = [n for n in self.oof if not chosen or any(_matches(n, one) for one in chosen)]
        # A table goes before any array, so that the test rows get their ids from it.
        for name in sorted(names, key=lambda n: self.test.get(n, Path()).suffix.lower() == ".npy"):
            sources: dict[Part, Source] = {"oof": (self.oof[name], str(self.oof[name]))}
            if name in self.test:
                sources["test"] = self.test[name], str(self.test[name])
            gathering.add(name, sources)


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. It should hold a prediction file a model.")
    files = (file for file in folder.iterdir() if file.suffix.lower() in SUFFIXES)
    return sorted(
        file for file in files if file.is_file() and not file.name.startswith((".", "~$"))
    )


def _words(file: Path) -> set[str]:
    return set(re.split(r"[\W_]+", file.stem.casefold()))


def _name(file: Path) -> str:
    """The stem without the words that only say which rows the file predicts."""
    roles = "|".join(_OOF_WORDS | _TEST_WORDS | _FILLER_WORDS)
    name = re.sub(rf"(^|[-_. ]+)({roles})(?=$|[-_. ])", "", file.stem, flags=re.IGNORECASE)
    return name.strip("-_. ") or "model"


def _by_name(files: list[Path]) -> dict[str, Path]:
    seen: dict[str, Path] = {}
    for file in files:
        if (first := seen.setdefault(_name(file).casefold(), file)) != file:
            raise InputError(f"{first} and {file} both belong to {_name(file)!r}. Rename one.")
    return {_name(file): file for file in files}
