"""The `data` section of a spec."""

import re
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict, Field, field_validator

from ensembling.table import TaskKind
from trainables.data.layout import Kind
from trainables.settings import Settings
from trainables.simulation.observations import Simulation


class DataSpec(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    root: Path | None = Field(
        None,
        description="The folder, or [`s3://` prefix](s3.md), that the other paths start from. "
        "`--data` sets it.",
    )
    train: Path | None = Field(
        None,
        description="A table, a folder of class folders, an array, or a COCO `.json` file. "
        "By default `train.csv`, else `train/`, else the root itself.",
    )
    labels: Path | None = Field(
        None, description="For an array in `train`: an array or a table with a row for each."
    )
    extra: Path | None = Field(
        None, description="A table or class folders of more rows, to train on but never to score."
    )
    test: Path | None = Field(
        None,
        description="A table, a folder or an array. "
        "By default `test.csv`, else `test/`; `null` for none.",
    )
    test_table: Path | None = Field(
        None, description="For an array in `test`: a table of ids and features with a row for each."
    )
    sample_submission: Path | None = Field(
        None, description="Gives the submission's columns and order. Found by its usual names."
    )
    solution: Path | None = Field(
        None, description="A table of test labels, used only to score the finished blend."
    )
    train_files: Path = Field(Path(), description="The folder that holds the train table's files.")
    test_files: Path = Field(Path(), description="The folder that holds the test table's files.")
    extra_files: Path = Field(Path(), description="The folder that holds the extra table's files.")
    file: str = Field("file", description="The column of paths, or of names without an extension.")
    id: str | None = Field(None, description="The column of ids. By default the file column.")
    label: str | list[str] = Field(
        "label", description="The label's column, or one column for each of several labels."
    )
    positive: str | None = Field(
        None,
        description="Which of two classes is the one to find. By default the one that sorts last.",
    )
    label_separator: str | None = Field(
        None, min_length=1, description="Where one column lists a row's labels: what parts them."
    )
    ignore_labels: bool = Field(
        False, description="In detection: only find the boxes, as if all were of one class."
    )
    number_classes: bool = Field(
        False, description="Name class folders by their place in alphabetical order, from 0."
    )
    name_pattern: str | None = Field(
        None,
        description="A regular expression to find in each file's name. "
        "Its named groups become columns, as in `(?P<patient>\\d+)_(?P<eye>left|right)`.",
    )
    group: str | None = Field(
        None, description="Rows that must share a fold. By default a column named `group`."
    )
    side: str | None = Field(
        None,
        description="The column that tells a group's partners apart, such as the left and the "
        "right eye. The test rows need it too, and the group.",
    )
    fold: str | None = Field(
        None, description="Folds of your own. By default a column named `fold`."
    )
    weight: str | None = Field(None, description="The column that weighs rows in loss and score.")
    features: list[str] = Field([], description="Columns that the models take as further inputs.")
    original_size: bool = Field(
        False, description="Give the models each image's own width and height as further inputs."
    )
    kind: Kind | None = Field(None, description="What an array's rows are, if guessed wrongly.")
    task: TaskKind | None = Field(None, description="By default, from the labels and the metric.")
    size: int | None = Field(
        None,
        ge=8,
        le=4096,
        description="The side at which images are stored. "
        "By default the median image's longer side, at most 256, or 768 in detection.",
    )
    fit: Literal["pad", "stretch"] = Field("stretch", description="How an image is made square.")
    crop: Literal["none", "eye"] = Field(
        "none", description="`eye` first cuts a photograph to the bright disc on its dark ground."
    )
    sample_rate: float | None = Field(
        None,
        gt=0,
        description="Of signals, in Hz. Audio is resampled to it: "
        "by default its commonest rate, at most 32,000.",
    )
    samples: int | None = Field(
        None, ge=16, description="The length of signals. By default enough for 98% of them."
    )
    channels: int | None = Field(
        None, ge=1, description="Of signals. By default 1 for audio, and else the commonest."
    )
    simulate: Simulation | None = Field(
        None, description="Simulated gravitational-wave data, used when there is no root."
    )

    @field_validator("name_pattern")
    @classmethod
    def _names_columns(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groupindex:
                raise ValueError("it has no named group, such as (?P<patient>\\d+)")
        except re.error as error:
            raise ValueError(f"it is not a regular expression: {error}") from None
        return pattern

    @field_validator("*", mode="before")
    @classmethod
    def _no_url(cls, value: object) -> object:
        """By now a local copy has taken the place of a root on S3."""
        if isinstance(value, str) and value.startswith("s3://"):
            raise ValueError(f"{value}: only the root may be a URL. Give this as a path under it.")
        return value
