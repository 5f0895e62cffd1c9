"""Putting the blend's members, with their weights, into a model folder that stands alone."""

import shutil
from pathlib import Path

from ensembling.table import Member
from platform.pyfunc import write_mlmodel
from platform.tracking import connect_to, trial_runs
from platform.workspace import Workspace
from trainables.data.dataset import read_layout
from trainables.saved_members import MEMBERS, SavedMember, SavedMembers
from trainables.units import predicting_units


def export_members(workspace: Workspace, folder: Path, members: list[Member]) -> None:
    """Members that this search did not train have no weights here, and are left out."""
    runs = trial_runs(workspace, connect_to(workspace))
    numbers = {run.info.run_id: number for number, run in runs.items()}
    trials = {one.name: numbers[one.run_id] for one in members if one.run_id in numbers}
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
