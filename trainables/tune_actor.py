"""The Ray Tune trainable. Its actor stays warm from one trial to the next."""

from typing import Any

import ray
from ray import tune

from trainables.depot_actor import home_for
from trainables.messages import Job
from trainables.train_team import TeamRunner
from trainables.trial import Runner


class TrialActor(tune.Trainable):
    """`config` has the `job` as JSON, and the `team` to train it with, or None for this actor."""

    def setup(self, config: dict[str, Any]) -> None:
        self.team = config["team"]
        self.runner = TeamRunner(**self.team) if self.team else Runner(home_for)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if new_config["team"] != self.team:
            self.cleanup()
            self.setup(new_config)
        else:
            self.runner.start(Job.model_validate_json(new_config["job"]))
        return True

    def step(self) -> dict[str, Any]:
        report = self.runner.advance()
        report.node = report.node or ray.util.get_node_ip_address()
        return {"report": report.model_dump_json()}

    def cleanup(self) -> None:
        self.runner.stop()
