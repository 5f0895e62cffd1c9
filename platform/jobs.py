"""Writing out what a worker needs to know to run a trial."""

from collections.abc import Sequence

from platform.records import TrialRecord
from platform.space import Space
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
        folds=list(folds),
        data=workspace.data,
        data_key=workspace.manifest.data_key,
        units=workspace.units,
        pretrained=workspace.pretrained,
        micro_batches=record.micro_batches,
    )


def teachers_of(
    spaces: Sequence[Space], records: Sequence[TrialRecord]
) -> list[tuple[str, dict[str, object]]]:
    """Each space's default. No score chooses it or prunes it, so no fold's labels do."""
    teachers = []
    for space in spaces:
        ran = [r.resolved for r in records if r.is_default and r.resolved and space.holds(r)]
        failed = [r for r in records if r.is_default and r.state == "failed" and space.holds(r)]
        if not failed:
            asked = space.settings(space.default()).model_dump(mode="json")
            teachers.append((space.family.name, ran[-1] if ran else asked))
    return teachers
