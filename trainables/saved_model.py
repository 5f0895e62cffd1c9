"""Predicting with a search's `model/` folder. It needs no Ray, MLflow or Optuna."""

import math
from collections.abc import Sequence
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from ensembling.errors import InputError, look_up
from ensembling.saved_blend import load_blend
from ensembling.table import Scores
from trainables.data import decoding
from trainables.data.listing import list_folder
from trainables.families import FAMILIES
from trainables.families.base import Context
from trainables.saved_members import MEMBERS, SavedMembers

_VALUES_A_CHUNK = 2**25


class SavedModel:
    def __init__(self, folder: Path) -> None:
        if not (folder / MEMBERS).is_file():
            raise InputError(f"{folder} is not the model folder of a search: it has no {MEMBERS}.")
        saved = SavedMembers.model_validate_json((folder / MEMBERS).read_bytes())
        self.blend, self.layout = load_blend(folder), saved.layout
        context = Context(saved.layout, self.blend.task)
        self._members = []
        for name in self.blend.members:
            if name not in saved.members:
                raise InputError(
                    f"The member {name!r} was not trained by this search, so {folder} has no "
                    "weights for it. Blend without it to get a model that can predict."
                )
            member = saved.members[name]
            family = look_up(FAMILIES, member.family, "family")
            settings = family.settings.model_validate(member.settings)
            self._members.append([family.load(settings, context, folder / f) for f in member.folds])

    def scores(self, files: Sequence[str | PathLike[str]]) -> Scores:
        """The blend's raw scores, as in `test.csv`: a row for each file."""
        rows = decoding.decode([Path(file) for file in files], self.layout)
        step = max(1, _VALUES_A_CHUNK // math.prod(self.layout.shape))
        blended = []
        while chunk := list(islice(rows, step)):
            raw = np.stack(chunk)
            members = [np.mean([fold(raw) for fold in folds], axis=0) for folds in self._members]
            blended.append(self.blend.predict(members))
        return np.concatenate(blended)

    def predict(self, inputs: str | PathLike[str] | Sequence[str | PathLike[str]]) -> pd.DataFrame:
        """Rows as in `submission.csv`, for the files in a folder or for a list of files."""
        if isinstance(inputs, str | PathLike) and Path(inputs).is_dir():
            listing = list_folder(Path(inputs), self.blend.id_column)
            return self.blend.submission(listing.ids, self.scores(listing.files))
        files = [inputs] if isinstance(inputs, str | PathLike) else inputs
        ids = np.array([str(file) for file in files], object)
        return self.blend.submission(ids, self.scores(files))


def load(folder: str | PathLike[str]) -> SavedModel:
    """Opens the `model/` folder of a search."""
    return SavedModel(Path(folder))
