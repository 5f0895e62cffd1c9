"""The Ray Tune trainable. Its actor stays warm from one trial to the next."""

from typing import Any

from ray import tune

from trainables.messages import Job
from trainables.train_team import TeamRunner
from trainables.trial import Runner


class TrialActor(tune.Trainable):
    """`config` has the `job` as JSON, and the `team` to train it with, or None for this actor."""

    def setup(self, config: dict[str, Any]) -> None:
        self.runner = TeamRunner(**config["team"]) if config["team"] else Runner()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.runner.start(Job.model_validate_json(new_config["job"]))
        return True

    def step(self) -> dict[str, Any]:
        return {"report": self.runner.advance().model_dump_json()}

    def cleanup(self) -> None:
        self.runner.stop()
