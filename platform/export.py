"""Putting the blend's members, with their weights, into a model folder that stands alone."""

import shutil
from pathlib import Path

from ensembling.table import Member
from platform.tracking import connect_to, trial_runs
from platform.workspace import Workspace
from trainables.data.dataset import read_layout
from trainables.saved_members import MEMBERS, SavedMember, SavedMembers
from trainables.units import Unit


def export_members(workspace: Workspace, folder: Path, members: list[Member]) -> None:
    """Members that this search did not train have no weights here, and are left out."""
    runs = trial_runs(workspace, connect_to(workspace))
    records = {runs[r.number].info.run_id: r for r in workspace.trials() if r.number in runs}
    (folder / "weights").mkdir(parents=True)
    saved = {}
    for member in members:
        if (record := records.get(member.run_id)) is None:
            continue
        files = [f"weights/{record.number:03d}-{k}.safetensors" for k in range(len(record.folds))]
        for fold, file in zip(record.folds, files, strict=True):
            shutil.copyfile(Unit(workspace.units, fold.units[-1]).weights, folder / file)
        saved[member.name] = SavedMember(
            family=record.family, settings=record.resolved or {}, folds=files
        )
    described = SavedMembers(layout=read_layout(workspace.data), members=saved)
    (folder / MEMBERS).write_text(described.model_dump_json(indent=1), encoding="utf-8")
