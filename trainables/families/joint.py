"""A 1-D and a 2-D network, each trained alone, and then a head on the features of both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, Self

import safetensors.torch
import torch
from pydantic import Field
from torch import Tensor, nn

from ensembling.errors import InputError
from trainables.data.dataset import Fold, Sizes
from trainables.families.base import Context, Past, Stage
from trainables.families.image_network import ImageFamily
from trainables.families.inputs import Inputs, raw_signals
from trainables.families.network import Work
from trainables.families.rounds import NetworkStage
from trainables.families.timm_backbone import Timm, TimmSettings
from trainables.families.wave_cnn import WaveCnn, WaveCnnSettings, wave_network
from trainables.feed import Feed
from trainables.model import Model
from trainables.settings import Count, Settings
from trainables.stepping import Phase
from trainables.timing import FORWARD_SHARE
from trainables.training_settings import LearningRate, Schedule

_NECK = 128
_HIDDEN = ((512, 0.25), (256, 0.5))
"""The head's widths, each with its dropout."""


class ImagePart(Schedule):
    learning_rate: LearningRate = 1e-3
    dropout: float = Field(0.1, ge=0, lt=1, description="Before the 2-D network's last layer.")


class JointHead(Schedule):
    learning_rate: LearningRate = 5e-3
    epochs: Count = Field(3, description="Of the head, with both networks frozen.")


class JointSettings(WaveCnnSettings, TimmSettings):
    """Both networks go through the same phases. `image` has what differs for the 2-D one."""

    learning_rate: LearningRate = 7e-3
    image: ImagePart = ImagePart()
    head: JointHead = JointHead()

    def for_wave(self) -> WaveCnnSettings:
        return self._as(WaveCnnSettings)

    def for_image(self) -> TimmSettings:
        picture = "spectrogram" if self.signal.picture == "auto" else self.signal.picture
        signal = self.signal.model_copy(update={"picture": picture})
        schedule = self.image.model_dump(include=set(Schedule.model_fields))
        own = {"signal": signal, "pretraining": self.pretraining.model_copy(update=schedule)}
        return self._as(TimmSettings).model_copy(update={**dict(self.image), **own})

    def _as[S: Settings](self, part: type[S]) -> S:
        return part(**{name: getattr(self, name) for name in part.model_fields})


class JointNetwork(nn.Module):
    """Each trunk takes the waveform and gives features, under the names that it had alone."""

    def __init__(self, trunks: Sequence[nn.Module], shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.trunks, self.is_frozen = nn.ModuleList(trunks), False
        with torch.no_grad():
            widths = [trunk.eval()(torch.zeros(2, *shape)).shape[1] for trunk in trunks]
        self.necks = nn.ModuleList(nn.Linear(width, _NECK) for width in widths)
        self.head, inputs = nn.Sequential(), _NECK * len(trunks)
        for width, dropout in _HIDDEN:
            dense = nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.Dropout(dropout), nn.SiLU()
            self.head.extend(nn.Sequential(*dense))
            inputs = width
        self.head.append(nn.Linear(inputs, outputs))

    def freeze(self, trained: Sequence[Path]) -> None:
        for trunk, file in zip(self.trunks, trained, strict=True):
            saved = safetensors.torch.load_file(file)
            trunk.load_state_dict({name: saved[f"network.{name}"] for name in trunk.state_dict()})
        self.trunks.requires_grad_(False)
        self.is_frozen = True

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.trunks.train(mode and not self.is_frozen)  # Or their batch statistics would move.
        return self

    def forward(self, signals: Tensor) -> Tensor:
        paths = zip(self.trunks, self.necks, strict=True)
        outputs: Tensor = self.head(torch.cat([neck(trunk(signals)) for trunk, neck in paths], 1))
        return outputs


@dataclass
class FitJointHead(NetworkStage):
    settings: JointSettings
    n_wave_stages: int

    def __post_init__(self) -> None:
        self.cost = 2 * FORWARD_SHARE * self.settings.head.epochs / self.epochs

    def identity(self) -> object:
        return self.name, self.settings.model_dump(mode="json")

    def start(self, model: Model, past: Past) -> None:
        assert isinstance(model.network, JointNetwork)
        model.network.freeze([past.earlier[at].weights for at in (self.n_wave_stages - 1, -1)])

    def phase(self, model: Model, feed: Feed, fold: Fold, past: Past) -> Phase:
        head, examples = self.settings.head, self._examples(model, feed, fold, past, None)
        return self._plain_phase(model, examples, head.epochs, head)


class Joint(ImageFamily[JointSettings]):
    """Until it is frozen, its network costs what both cost alone, which is how it is timed."""

    name = "joint"
    settings = JointSettings
    input_kinds = ("signal",)
    most_epochs = 20
    auto_sizes: ClassVar = Timm.auto_sizes

    def check(self, settings: JointSettings, context: Context, has_test_rows: bool) -> None:
        if settings.signal.picture == "mel":
            raise InputError(
                "signal.picture is mel, but both networks must see one augmented waveform. "
                "Choose spectrogram, cqt or cwt."
            )
        if settings.pairs.epochs:
            raise InputError("`pairs` follows a single network. Use it with `wave_cnn` or `timm`.")
        WaveCnn().check(settings.for_wave(), context, has_test_rows)
        Timm().check(settings.for_image(), context, has_test_rows)

    def fetch(self, settings: JointSettings, context: Context, spec_folder: Path) -> None:
        Timm().fetch(settings.for_image(), context, spec_folder)

    def inputs(self, settings: JointSettings, context: Context) -> Inputs:
        return raw_signals(settings, context.layout)

    def network(
        self, settings: JointSettings, context: Context, shape: tuple[int, ...]
    ) -> nn.Module:
        outputs, pictures = len(context.task.columns), Timm().inputs(settings.for_image(), context)
        image = pictures.before(settings.create(None, pictures.shape, num_classes=0))
        return JointNetwork([wave_network(settings, shape, outputs)[:-1], image], shape, outputs)

    def stages(self, settings: JointSettings, context: Context) -> Sequence[Stage]:
        wave = WaveCnn().stages(settings.for_wave(), context)
        head = FitJointHead(partial(self.model, settings, context), settings, "head", len(wave))
        return [*wave, *Timm().stages(settings.for_image(), context), head]

    def work(self, settings: JointSettings, sizes: Sizes) -> tuple[Work, Work]:
        head = FORWARD_SHARE * (settings.head.epochs * sizes.train + settings.tta * sizes.predicted)
        first, whole = (
            replace(each, once=each.once + head, models=each.models + 1)
            for each in super().work(settings, sizes)
        )
        return first, whole
