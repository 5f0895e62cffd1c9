"""Putting the blend's members, with their weights, into a model folder that stands alone."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from platform.pyfunc import write_mlmodel
from platform.workspace import Workspace
from trainables.data.dataset import read_layout
from trainables.saved_members import MEMBERS, SavedMember, SavedMembers
from trainables.units import predicting_units


def export_members(workspace: Workspace, folder: Path, trials: Mapping[str, int]) -> None:
    """`trials` has the number of each member that this search trained, by the member's name."""
    (folder / "weights").mkdir(parents=True)
    saved, copied = {}, dict[str, str]()
    for name, number in trials.items():
        record = workspace.trial(number)
        chains = [predicting_units(workspace.units, chain) for chain in record.final_chains()]
        for unit in (unit for chain in chains for unit in chain if unit.key not in copied):
            copied[unit.key] = f"weights/{unit.key}.safetensors"
            shutil.copyfile(unit.weights, folder / copied[unit.key])
        saved[name] = SavedMember(
            family=record.family,
            code=workspace.code(record.family),
            settings=record.resolved or record.settings,
            folds=[[copied[unit.key] for unit in chain] for chain in chains],
        )
    described = SavedMembers(layout=read_layout(workspace.data), members=saved)
    (folder / MEMBERS).write_text(described.model_dump_json(indent=1), encoding="utf-8")
    write_mlmodel(folder)
