"""What the driver and the workers need from a model family."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

from ensembling.table import Scores, Task
from ensembling.user_code import Code
from trainables.checkpoint import Checkpoint
from trainables.data.dataset import Fold, Sizes
from trainables.data.layout import Layout
from trainables.data.pairing import Pairing
from trainables.messages import Allowance as Allowance
from trainables.settings import Settings
from trainables.units import Fitted, Unit


@dataclass(frozen=True)
class Context:
    layout: Layout
    task: Task
    pretrained: Path | None = None
    """The folder that `Family.fetch` fills. None when saved weights are about to be loaded."""
    memo: dict[object, Any] = field(default_factory=dict)
    """What loaded members can share while they predict one chunk of rows."""


@dataclass(frozen=True)
class Past:
    """What a stage can build on. All of it belongs to the same fold."""

    earlier: Sequence[Unit]
    teachers: Sequence[tuple[Unit, float]]
    """With their weights: the latest of those, and others' for a stage that `wants_teachers`."""
    checkpoint: Checkpoint
    watched: list[float] = field(default_factory=list)
    """A stage may keep its validation curve here, for the driver to stop a hopeless trial."""
    seconds: float = math.inf
    """What the stage should end within, if it can shorten itself."""


@dataclass(frozen=True)
class Cost:
    """Of a whole trial."""

    seconds: float
    stored_bytes: int


Predictor = Callable[[NDArray[Any], NDArray[Any], Pairing | None], Scores]
"""From decoded rows, their metadata, and their pairing. No group is parted between calls."""


class Stage(ABC):
    """One link of a family's chain. It sees a fold's training labels and earlier stages' output."""

    cost: float = 1.0
    """Beside the first stage's, for showing progress."""
    is_shared: bool = False
    """A stage that learns nothing from the fold is run once for all folds."""
    wants_teachers: bool = False

    @abstractmethod
    def identity(self) -> object:
        """As JSON, all that decides the result besides the data, the code and earlier stages."""

    @abstractmethod
    def fit(self, fold: Fold, past: Past) -> Generator[float, None, Fitted]:
        """Yields how far it is, from 0 to 1. The caller may stop at any yield."""


class Family[S: Settings](ABC):
    name: str
    settings: type[S]
    input_kinds: ClassVar[tuple[str, ...]]
    code: Code | None = None
    """The source of a user's own family."""

    def check(self, settings: S, context: Context, has_test_rows: bool) -> None:  # noqa: B027
        """Raises an `InputError` if these settings cannot work on this data."""

    def excess(self, settings: S, context: Context) -> str | None:
        """What is over a limit that the settings set, if anything. Such a point is never tried."""
        return None

    def fetch(self, settings: S, context: Context, spec_folder: Path) -> None:  # noqa: B027
        """Brings what workers will need into `context.pretrained`. Only the driver calls it."""

    @abstractmethod
    def resolve(
        self, settings: S, context: Context, sizes: Sizes, allowance: Allowance, timings: Path
    ) -> S:
        """The settings with nothing left to adapt."""

    def is_cut(self, asked: S, resolved: S) -> bool:
        """Whether more time would have resolved them otherwise."""
        return False

    def enlarged(self, asked: S, resolved: S, context: Context, time: float) -> S | None:
        """Larger than `resolved`, if `asked` allows it and it takes at most `time` times as long.

        For a family that cannot lengthen.
        """
        return None

    def can_lengthen(self, settings: S) -> bool:
        """Whether a short trial foretells a long one. Only then are the next four called."""
        return False

    def least_sound(self, settings: S, context: Context, sizes: Sizes) -> S:
        """The quickest training that is more than a sketch."""
        return settings

    def sound_seconds(self, settings: S, context: Context, sizes: Sizes, timings: Path) -> float:
        """What a fold of that takes."""
        sound, sizes = self.least_sound(settings, context, sizes), replace(sizes, folds=1)
        resolved = self.resolve(sound, context, sizes, Allowance(), timings)
        return self.cost(resolved, context, sizes, timings).seconds

    def reseeded(self, settings: S, step: int) -> S:
        return settings

    def as_student(self, resolved: S, time: float, unlabelled: float) -> S | None:
        """With a round of the ensemble's pseudo-labels, if a useful one fits in `time`.

        `time` is a part of what training took, and `unlabelled` of a fold's training rows.
        """
        return None

    def minds_which_is_positive(self, settings: S) -> bool:
        """Whether exchanging a binary task's two classes would make training wrong."""
        return False

    def wants_teachers(self, settings: S) -> bool:
        """Whether any of its stages will."""
        return False

    @abstractmethod
    def stages(self, settings: S, context: Context) -> Sequence[Stage]:
        """The chain for resolved settings. The last stage's predictions are the fold's."""

    @abstractmethod
    def cost(self, settings: S, context: Context, sizes: Sizes, timings: Path) -> Cost:
        """An estimate for resolved settings, from timing them on this device."""

    @abstractmethod
    def load(self, settings: S, context: Context, folds: Sequence[Sequence[Path]]) -> Predictor:
        """The mean over the folds. Each has the weights of the stages that predicting replays."""
