"""Working out a spec's `data` section, and a metric, from what a folder holds."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from ensembling.csv_tables import match_name, read_table
from ensembling.errors import InputError, some_of
from platform.found import Found, Hints
from platform.recognising_columns import add_columns
from trainables.data.arrays import is_array, keys_of, open_array
from trainables.data.listing import label_frame
from trainables.data.locating import FileIndex

_SAMPLE = r"sample.?sub.*"
_FILE = r"(file|image|img|audio|clip|f)?.?(name|path|file|id)?"
_BOX = r"x.?(min|1)?|b?box"


def recognise(path: Path, hints: Hints) -> Found:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    root = path if path.is_dir() else path.parent
    entries = sorted(entry for entry in root.iterdir() if entry.name[0] not in "._")
    tables = [entry for entry in entries if entry.suffix.lower() in (".csv", ".tsv")]
    sample = first_named(tables, _SAMPLE)
    tables = [table for table in tables if table != sample]
    folders = [entry for entry in entries if entry.is_dir()]
    arrays = _arrays([path] if path.is_file() and path.suffix == ".npz" else entries)

    table = (
        path if path in tables else first_named(tables, "train", r"train.*", r".*labels?", "meta.*")
    )
    table = table or (tables[0] if len(tables) == 1 and not first_named(tables, "test.*") else None)
    inputs = first_named(
        arrays, r"x.?train|train.?(x|images|data|signals)", r"x|images|data|signals|train"
    )
    if inputs or (path.is_file() and is_array(path)):
        found = _from_arrays(root, inputs or path, arrays, table, hints)
    elif table:
        found = _from_table(
            root, table, first_named(tables, "test", r"test.*"), sample, folders, hints
        )
    else:
        found = _from_class_folders(root, folders, hints)
    if sample and found.data.get("test"):
        found.data["sample_submission"] = sample.name
        if found.metric == "accuracy" and len(read_table(sample).columns) > 2:
            found.metric = "log_loss"  # It has a column for each class.
    return found


def first_named(paths: Iterable[Path], *patterns: str) -> Path | None:
    """The first path to match, trying the patterns in turn. An archive's array goes by its key."""
    names = {path: path.name.partition(".npz:")[2] or path.stem for path in paths}
    matches = (p for one in patterns for p, name in names.items() if re.fullmatch(one, name, re.I))
    return next(matches, None)


def _arrays(entries: Iterable[Path]) -> list[Path]:
    arrays = []
    for entry in filter(is_array, entries):
        keys = keys_of(entry) if entry.suffix.lower() == ".npz" else []
        arrays += [Path(f"{entry}:{key}") for key in keys] if len(keys) > 1 else [entry]
    return arrays


def _from_class_folders(root: Path, folders: list[Path], hints: Hints) -> Found:
    if hints.group or hints.fold:
        raise InputError(f"{root} has no table, so there is no column for --group or --fold.")
    # `trainers` and `test_tube` may be classes, unless the first holds folders of its own.
    train = first_named(
        [each for each in folders if any(map(Path.is_dir, each.iterdir()))], r"train.*"
    )
    test = first_named(folders, r"test.*" if train else r"test(ing)?")
    classes = [each for each in (train or root).iterdir() if each.is_dir() and each != test]
    if len(classes := [each for each in classes if each.name[0] not in "._"]) < 2:
        inner = f" Try {classes[0]}." if classes else ""
        raise InputError(
            f"{root} has no table of labels (such as train.csv), no arrays (such as X_train.npy "
            f"and y_train.npy), and no folders named after classes.{inner}"
        )
    found = Found(root, "class folders", metric="auc" if len(classes) == 2 else "accuracy")
    found.data = {"train": train.name if train else ".", "test": test and test.name}
    if train and (extra := first_named(folders, r"val(id(ation)?)?")):
        found.data["extra"] = extra.name
        found.remarks.append(f"{extra.name}/ is trained on: the folds do the validating.")
    return found


def _from_arrays(
    root: Path, inputs: Path, arrays: list[Path], table: Path | None, hints: Hints
) -> Found:
    labels = first_named(arrays, r"y.?train|train.?(y|labels?)", r"y|labels?|targets?") or table
    if labels is None:
        raise InputError(f"{inputs} has no labels beside it, such as y_train.npy or train.csv.")
    test = first_named(arrays, r"x.?test|test(.?(x|images|data|signals))?")
    found = Found(root, f"an array of shape {open_array(inputs).shape}")
    found.data = {"train": inputs.name, "labels": labels.name, "test": test and test.name}
    frame = label_frame(labels, "label") if is_array(labels) else read_table(labels)
    listed = (
        first_named(root.glob("*.[ct]sv"), r"test.*") if test and not is_array(labels) else None
    )
    test_frame = read_table(listed) if listed else None
    found.data |= {"test_table": listed.name} if listed else {}
    ids = [
        c for c in frame.columns if re.fullmatch(r"(.*[\W_])?id", c, re.I) and frame[c].is_unique
    ]
    found.data |= {"id": ids[0]} if ids else {}
    add_columns(found, frame, labels, test_frame, None, ids[:1], hints)
    return found


def _from_table(
    root: Path,
    table: Path,
    test: Path | None,
    sample: Path | None,
    folders: list[Path],
    hints: Hints,
) -> Found:
    frame, found = read_table(table), Found(root, "a table of files")
    file, folder = find_files(frame, [first_named(folders, r"train.*"), root])
    if (file is None or not frame[file].is_unique) and any(
        re.fullmatch(_BOX, c, re.I) for c in frame.columns
    ):
        raise InputError(
            f"{table} seems to have a row for each box. Give each image one row, whose label cell "
            "repeats `label x y width height`, or export the boxes as a COCO file."
        )
    if file is None:
        raise InputError(
            f"No column of {table} names files under {root}. Its columns are "
            f"{some_of(list(frame.columns))}, and its first row is {some_of(list(frame.iloc[0]))}."
        )
    test_folder = first_named(folders, r"test.*")
    found.data = {"train": table.name, "test": None, "file": file}
    found.data |= {} if folder == root else {"train_files": folder.name}
    submission = read_table(sample) if sample else None
    test_frame = read_table(test) if test else None
    listed = test_frame if test else submission
    if listed is not None and (column := match_name(listed.columns, file)):
        names, test_root = find_files(listed[[column]], [test_folder, root])
        if names is not None:
            found.data["test"] = (test or sample or table).name
            found.data |= {} if test_root == root else {"test_files": test_root.name}
    if found.data["test"] is None and test_folder:
        found.data["test"] = test_folder.name
    elif found.data["test"] is None and test:
        found.remarks.append(
            f"{test.name} is left out: it has no column {file!r} that names files."
        )

    id_name = match_name(frame.columns, "id" if submission is None else submission.columns[0])
    in_test = test_frame is None or match_name(test_frame.columns, id_name or "")
    if id_name and id_name != file and frame[id_name].is_unique and in_test:
        found.data["id"] = id_name
    add_columns(found, frame, table, test_frame, submission, [file, id_name or file], hints)
    return found


def find_files(frame: pd.DataFrame, folders: list[Path | None]) -> tuple[str | None, Path]:
    """The column most of whose first cells name files, and the folder that they are in."""
    indexes = [FileIndex(folder) for folder in folders if folder]
    columns = sorted(frame.columns, key=lambda name: not re.fullmatch(_FILE, name, re.I))
    # Paths are tried first, which needs no walk through the folders.
    for find in (FileIndex.find_path, FileIndex.find):
        for index in indexes:
            for column in columns:
                cells = frame[column].iloc[:: max(1, len(frame) // 20)]
                if sum(bool(find(index, cell)) for cell in set(cells)) > len(cells) / 2:
                    return column, index.folder
    return None, Path()
