"""Writing out what a worker needs to know to run a trial."""

from collections.abc import Sequence

from platform.records import TrialRecord
from platform.workspace import Workspace
from trainables.messages import Job, Recipe


def job_for(workspace: Workspace, record: TrialRecord, folds: Sequence[int]) -> Job:
    teachers = [
        Recipe(family=family, settings=settings, code=workspace.code(family))
        for family, settings in record.teachers
    ]
    return Job(
        family=record.family,
        code=workspace.code(record.family),
        settings=record.resolved or record.given or record.settings,
        teachers=teachers,
        teacher_weights=record.teacher_weights,
        teacher_units=record.teacher_units,
        folds=list(folds),
        data=workspace.data,
        data_key=workspace.manifest.data_key,
        units=workspace.units,
        pretrained=workspace.pretrained,
        micro_batches=record.micro_batches,
    )
