"""Ray Tune places the trials. These adapters pass each of its questions on to the driver."""

import os
import tempfile
from collections.abc import Callable
from typing import Any
from unittest import mock

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from platform.cluster import Slots
from platform.driver import Driver
from trainables.messages import Report
from trainables.tune_actor import TrialActor

# The workspace is the record, so Tune's own logs, snapshots and signal handling are not wanted.
_BARE_TUNE = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "100000000",
}
_RESTARTS = 2
"""Of a trial whose worker died. It goes on from its last finished stage."""


def run_trials(driver: Driver, slots: Slots, on_tick: Callable[[], None]) -> None:
    spec = driver.search.spec
    team = None
    resources: dict[str, float] = {"CPU": slots.threads, "GPU": int(slots.use_gpu)}
    if spec.workers > 1 or spec.trainer:
        team = {
            "workers": spec.workers,
            "resources": resources,
            "one_machine": slots.one_machine,
        }
        resources = {
            "CPU": 0,
            "memory": 1,
        }  # The actor only passes messages, but must ask for something.
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, _BARE_TUNE):
        tune.Tuner(
            tune.with_resources(TrialActor, resources),
            tune_config=tune.TuneConfig(
                search_alg=_Proposals(driver, slots, team),
                scheduler=_Verdicts(driver),
                num_samples=-1,
                max_concurrent_trials=slots.count,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
            ),
            run_config=tune.RunConfig(
                name="search",
                storage_path=scratch,
                verbose=0,
                stop=_Stop(driver, on_tick),
                failure_config=tune.FailureConfig(max_failures=_RESTARTS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


class _Unsaved:
    """Tune pickles its parts for a snapshot that is never restored."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def __deepcopy__(self, memo: object) -> "_Unsaved":
        return self


class _Proposals(_Unsaved, Searcher):
    def __init__(self, driver: Driver, slots: Slots, team: dict[str, Any] | None) -> None:
        super().__init__()
        self.driver, self.slots, self.team = driver, slots, team

    def suggest(self, trial_id: str) -> Any:
        if (started := self.driver.next_job(self.slots.count, self.slots.threads)) is None:
            return Searcher.FINISHED
        number, job = started
        return {"number": number, "job": job.model_dump_json(), "team": self.team}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass


class _Verdicts(_Unsaved, FIFOScheduler):
    def __init__(self, driver: Driver) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.driver = driver

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        report = Report.model_validate_json(result["report"])
        return self.CONTINUE if self.driver.on_report(trial.config["number"], report) else self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        if not trial.should_recover():
            error = f"Its worker died {_RESTARTS + 1} times, perhaps for lack of memory."
            report = Report(error=error, traceback=str(trial.get_error()))
            self.driver.on_report(trial.config["number"], report)


class _Stop(_Unsaved, tune.Stopper):
    def __init__(self, driver: Driver, on_tick: Callable[[], None]) -> None:
        self.driver, self.on_tick = driver, on_tick

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        self.on_tick()  # Tune asks this several times a second.
        return self.driver.should_stop()
