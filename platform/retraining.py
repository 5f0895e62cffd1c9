"""Training a trial again for a blend that wants it, after the cap has taken its weights."""

import sys
from collections.abc import Sequence

import torch
from filelock import Timeout

from ensembling.errors import InputError, some_of
from platform import results
from platform.jobs import job_for
from platform.records import TrialRecord
from platform.status import clock
from platform.workspace import Workspace
from trainables.data.dataset import INPUTS
from trainables.timing import available_precisions
from trainables.trial import Runner


def retrain_here(workspace: Workspace, dropped: Sequence[TrialRecord]) -> None:
    """In this process. Stopping it loses nothing: the next attempt finds the finished units."""
    lost = f"`keep_weights` has taken the weights of {some_of([one.name for one in dropped])}."
    elsewhere = (
        f"`search --finish {','.join(record.name for record in dropped)}` retrains as a search does"
    )
    # What was trained for another device would take far longer here.
    precisions = {(record.resolved or {}).get("precision", "float32") for record in dropped}
    if not (workspace.data / INPUTS).exists() or precisions - set(available_precisions()):
        raise InputError(f"{lost} {elsewhere}.")
    try:
        held = workspace.lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"{lost} Blend again once the search has ended.") from None
    time = clock(sum(record.seconds for record in dropped))
    print(f"{lost} Retraining here what took {time}. {elsewhere}.", file=sys.stderr)
    with held:
        for old in dropped:
            record, runner = old.again(workspace.trials()[-1].number + 1), Runner()
            job = job_for(workspace, record, range(len(old.folds)))
            runner.start(job.model_copy(update={"threads": torch.get_num_threads()}))
            try:
                while len(record.folds) < len(old.folds):
                    if (report := runner.advance()).error:
                        raise InputError(f"{old.name} cannot be retrained: {report.error}")
                    if report.fold_units:
                        record.folds.append(results.fold_record(workspace, record, report))
            finally:
                runner.stop()
            record.state, record.score = old.state, results.pooled_score(workspace, record)
            workspace.save_trial(record)
