"""Ray Tune places the trials. These adapters pass each of its questions on to the driver."""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any
from unittest import mock

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from platform.demand import Demand
from platform.driver import Driver
from platform.slots import Slots
from trainables.messages import Report
from trainables.train_team import lost
from trainables.tune_actor import TrialActor

# The workspace is the record, so Tune's own logs, snapshots and signal handling are not wanted.
_BARE_TUNE = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "100000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # The driver decides how many wait.
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S_AUTOSCALER": "1e9",
}


def run_trials(
    driver: Driver,
    slots: Callable[[], Slots | None],
    depot: str | None,
    on_tick: Callable[[], None],
) -> None:
    """`slots` gives them as they are at each moment. Trying a trial again is the driver's job."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, _BARE_TUNE),
        closing(Demand()) as demand,
    ):
        tune.Tuner(
            tune.with_resources(TrialActor, lambda config: config["resources"]),
            tune_config=tune.TuneConfig(
                search_alg=_Proposals(driver, slots, depot, demand),
                scheduler=_Verdicts(driver),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
            ),
            run_config=tune.RunConfig(
                name="search",
                storage_path=scratch,
                verbose=0,
                stop=_Stop(driver, on_tick),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


class _Unsaved:
    """Tune pickles its parts for a snapshot that is never restored."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def __deepcopy__(self, memo: object) -> _Unsaved:
        return self


class _Proposals(_Unsaved, Searcher):
    def __init__(
        self, driver: Driver, slots: Callable[[], Slots | None], depot: str | None, demand: Demand
    ) -> None:
        super().__init__()
        self.driver, self.slots, self.depot, self.demand = driver, slots, depot, demand

    def suggest(self, trial_id: str) -> Any:
        driver, slots, started = self.driver, None, None
        with driver.minding_faults():
            slots = self.slots()
            started = driver.next_job(slots) if slots else None
        if slots is None or started is None:
            if slots and slots.in_teams:
                self.demand.show(slots, slots.wanted > slots.open and driver.has_work())
            if not driver.running:
                time.sleep(0.1)  # Tune has nothing to wait on.
            return None if driver.running or driver.has_work() else Searcher.FINISHED
        number, job = started
        job = job.model_copy(update={"depot": self.depot})
        resources = {"CPU": job.threads, "GPU": job.gpu_share * slots.use_gpu}
        team = None
        if slots.in_teams:
            # The actor only passes messages, and stays with the driver so as to outlive a node.
            here = {f"node:{ray.util.get_node_ip_address()}": 0.001}
            team = {
                "workers": slots.workers,
                "resources": resources | (here if slots.one_machine else {}),
                "one_machine": slots.one_machine,
            }
            resources = {"CPU": 0, **here}
        return {
            "number": number,
            "job": job.model_dump_json(),
            "resources": resources,
            "team": team,
        }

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
        with self.driver.minding_faults():
            if self.driver.on_report(trial.config["number"], report):
                return self.CONTINUE
        return self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        error = trial.get_pickled_error() or RuntimeError(trial.get_error())
        if trial.config["number"] in self.driver.running:
            with self.driver.minding_faults():
                self.driver.on_report(trial.config["number"], lost(error))


class _Stop(_Unsaved, tune.Stopper):
    def __init__(self, driver: Driver, on_tick: Callable[[], None]) -> None:
        self.driver, self.on_tick = driver, on_tick

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        self.on_tick()  # Tune asks this several times a second.
        return self.driver.should_stop()
