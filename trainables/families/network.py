"""What all families of one network share: the model round it, and sizing it to a budget."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import nn

from ensembling.errors import InputError
from ensembling.table import Scores
from trainables import team
from trainables.data.dataset import Fold
from trainables.families.base import Allowance, Context, Family, Stage
from trainables.families.rounds import Round, n_drawn
from trainables.model import Model
from trainables.settings import NetworkSettings
from trainables.targets import target_for
from trainables.timing import FORWARD_SHARE, available_precisions, seconds_a_row
from trainables.transforms.base import Augmentation, Front
from trainables.transforms.signal_augmentation import SignalAugmentation
from trainables.transforms.signal_front import SignalFront

N = TypeVar("N", bound=NetworkSettings)


class NetworkFamily(Family[N]):
    """A subclass supplies a network and its settings."""

    most_epochs: ClassVar[int]
    """Where `epochs: auto` stops, however large the budget."""

    @abstractmethod
    def network(self, settings: N, context: Context, shape: tuple[int, ...]) -> nn.Module:
        """From batches of `shape` to (rows, len(context.task.columns))."""

    def transforms(self, settings: N, context: Context) -> tuple[Front, Augmentation]:
        front = SignalFront(context.layout, settings.signal)
        return front, SignalAugmentation(settings.augment, channels=front.shape[0])

    def model(self, settings: N, context: Context) -> Model:
        front, augmentation = self.transforms(settings, context)
        network = self.network(settings, context, front.shape)
        model = Model(front, augmentation, network, target_for(context.task), settings.tta)
        return model.to(team.device())

    def check(self, settings: N, context: Context, has_test_rows: bool) -> None:
        if settings.pseudo_label.rounds and not has_test_rows:
            raise InputError(
                "pseudo_label.rounds needs test rows to label, and the data has none. "
                "Set it to 0, or name them in data.test."
            )
        self.transforms(settings, context)

    def resolve(
        self, settings: N, context: Context, fold: Fold, allowance: Allowance, timings: Path
    ) -> N:
        precisions = (
            available_precisions() if settings.precision == "auto" else [settings.precision]
        )
        limited = settings.epochs == "auto" and allowance != Allowance()
        precision = precisions[0]
        epochs = self.most_epochs if settings.epochs == "auto" else settings.epochs
        if limited or len(precisions) > 1:
            model = self.model(settings, context)
            batch_size = min(settings.batch_size, len(fold.train_rows))
            times = {p: seconds_a_row(model, batch_size, p, timings) for p in precisions}
            precision = min(precisions, key=times.__getitem__)
            if limited:
                affordable = _affordable_epochs(settings, fold, times[precision], allowance)
                epochs = max(1, math.floor(min(epochs, affordable)))
        return settings.model_copy(update={"epochs": epochs, "precision": precision})

    def stages(self, settings: N, context: Context) -> Sequence[Stage]:
        rounds = range(settings.pseudo_label.rounds + 1)
        return [Round(partial(self.model, settings, context), settings, n) for n in rounds]

    def load(
        self, settings: N, context: Context, weights: Path
    ) -> Callable[[NDArray[Any]], Scores]:
        model = self.model(settings, context)
        model.load_state_dict(safetensors.torch.load_file(weights))

        def predict(raw: NDArray[Any]) -> Scores:
            def fetch(rows: NDArray[Any]) -> Any:
                return model.front(torch.from_numpy(raw[rows]).to(team.device()))

            return np.concatenate(list(model.predict(fetch, np.arange(len(raw)))))

        return predict


def _affordable_epochs(
    settings: NetworkSettings, fold: Fold, row_seconds: float, allowance: Allowance
) -> float:
    rounds = settings.pseudo_label.rounds
    epoch = len(fold.train_rows) + FORWARD_SHARE * len(fold.watched_rows)
    round_epoch = settings.pseudo_label.length * (epoch + n_drawn(settings, fold))
    predicting = FORWARD_SHARE * settings.tta * sum(map(len, fold.to_predict.values()))
    first = (allowance.first_stage or math.inf) / row_seconds - predicting
    whole = (allowance.all_stages or math.inf) / row_seconds - (1 + rounds) * predicting
    return min(first / epoch, whole / (epoch + rounds * round_epoch))
