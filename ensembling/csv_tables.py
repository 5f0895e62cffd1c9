"""Reading users' text tables, as people and spreadsheets really save them."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from ensembling.errors import InputError, some_of, suggest

UNNAMED = "Unnamed: "
_DELIMITERS = ",;\t|"
_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"


def read_table(path: Path) -> pd.DataFrame:
    """Every cell as text without surrounding spaces, indexed by its line in the file."""
    n_skipped, delimiter, _ = _layout(path)
    try:
        cells = pd.read_csv(
            path,
            sep=delimiter,
            header=None,
            skiprows=n_skipped,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            encoding="utf-8-sig",
        )
    except UnicodeDecodeError as error:
        raise _not_text(path) from error
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise InputError(
            f"{path} is not a table with its header on line {n_skipped + 1}: {cause}. Remove any"
            f" title above the header, and put quotes round cells that contain {delimiter!r}."
        ) from error
    cells = cells.apply(lambda column: column.str.strip())
    cells.index = pd.RangeIndex(n_skipped + 1, n_skipped + 1 + len(cells))
    filled = cells != ""
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    if len(cells) < 2:
        raise InputError(f"{path} has a header but no rows.")
    if cells.shape[1] > 1 and not any(cells.iloc[0, 1:]):
        raise InputError(
            f"{path}, line {cells.index[0]}: only the first of {cells.shape[1]} columns has a name."
            " Remove any title above the header."
        )
    names = [name or f"{UNNAMED}{position}" for position, name in enumerate(cells.iloc[0])]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} has more than one column named {some_of(repeated)}.")
    return pd.DataFrame(cells.iloc[1:].set_axis(names, axis=1))


def read_numeric_table(path: Path, text_columns: Iterable[str]) -> pd.DataFrame:
    """`read_table`, several times faster for a clean file of numbers, which arrive as floats.

    The first column and `text_columns` stay text. Any other file goes through `read_table`, so
    use `numbers` on the result either way.
    """
    n_skipped, delimiter, names = _layout(path)
    text = {fold_name(name) for name in (*text_columns, names[0])}
    if len(set(names)) < len(names) or not all(names):
        return read_table(path)
    types = {name: pa.string() if fold_name(name) in text else pa.float64() for name in names}
    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=n_skipped + 1),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=[]),
        )
    except pa.ArrowInvalid:
        return read_table(path)
    frame: pd.DataFrame = table.to_pandas()
    texts = (frame[name] for name in names if fold_name(name) in text)
    if frame.empty or any(((cells != cells.str.strip()) | (cells == "")).any() for cells in texts):
        return read_table(path)
    return frame.set_axis(pd.RangeIndex(n_skipped + 2, n_skipped + 2 + len(frame)))


def fold_name(name: str) -> str:
    """What is left of a name when letter case, spacing and how accents are stored do not count."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFC", name)).casefold()


def match_name(names: Iterable[str], name: str) -> str | None:
    """The one of `names` that is `name`, exactly or else but for letter case and spacing."""
    names = list(names)
    if name in names:
        return name
    matches = [other for other in names if fold_name(other) == fold_name(name)]
    return matches[0] if len(matches) == 1 else None


def find_column(frame: pd.DataFrame, name: str, path: Path | str) -> str:
    found = match_name(frame.columns, name)
    if found is None:
        raise InputError(f"{path} has no column {name!r}. {suggest(name, frame.columns)}")
    return found


def numbers(frame: pd.DataFrame, column: str, path: Path | str) -> NDArray[np.float64]:
    """A column's finite numbers. A decimal comma is read unless it might separate thousands."""
    cells = frame[column]
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(np.float64, na_value=np.nan)
    else:
        text = cells.astype(str).str.replace("\N{MINUS SIGN}", "-")
        with_comma = text[text.str.contains(",", regex=False)]
        if len(with_comma) and with_comma.str.fullmatch(_THOUSANDS).all():
            raise InputError(
                f"{place(frame, with_comma.index[0], path)}: the comma in {with_comma.iloc[0]!r} in"
                f" column {column!r} may mark decimals or thousands. Save the numbers with a"
                " decimal point and no thousands separator."
            )
        text = text.str.replace(",", ".")
        try:
            values = text.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
        except ValueError:
            values = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    bad = np.flatnonzero(~np.isfinite(values))
    if len(bad):
        others = f" So do rows {some_of(list(frame.index[bad[1:]]))}." if len(bad) > 1 else ""
        raise InputError(
            f"{place(frame, frame.index[bad[0]], path)}: column {column!r} needs a finite number"
            f" but has {str(cells.iloc[bad[0]])!r}.{others}"
        )
    return values


def sample_weights(frame: pd.DataFrame, column: str, path: Path) -> NDArray[np.float64]:
    weights = numbers(frame, column, path)
    if weights.min() < 0 or not weights.any():
        where = place(frame, frame.index[int(weights.argmin())], path)
        raise InputError(f"{where}: weights in {column!r} cannot be negative, or all zero.")
    return weights


def place(frame: pd.DataFrame, line: object, path: Path | str) -> str:
    """Where a row is, for messages. Tables that are not text name their index `row`."""
    return f"{path}, {frame.index.name or 'line'} {line}"


def _layout(path: Path) -> tuple[int, str, list[str]]:
    """The number of lines above the header, the delimiter, and the header's names."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for n_skipped, line in enumerate(file):
                if line.strip(f'{_DELIMITERS} \n"') and not re.fullmatch(r"sep=.\s*", line):
                    unquoted = re.sub(r'"[^"]*"', "", line)
                    delimiter = max(_DELIMITERS, key=unquoted.count)
                    names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                    return n_skipped, delimiter, [name.strip() for name in names]
    except (UnicodeDecodeError, csv.Error) as error:
        raise _not_text(path) from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    raise InputError(f"{path} is empty.")


def _not_text(path: Path) -> InputError:
    return InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
