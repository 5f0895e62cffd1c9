"""How a network is trained. Each setting can be searched from a spec."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from trainables.settings import Count, InputSettings, Settings, only_for, only_with

BLACK_HOLES = "black_holes"

Precision = Literal["float32", "bfloat16", "float16"]
Optimiser = Literal["adamw", "ranger_lars"]

Chance = Annotated[float, Field(ge=0, le=1)]
OptimiserName = Annotated[
    Optimiser, Field(description="`ranger_lars` is RAdam with a trust ratio, inside Lookahead.")
]
LearningRate = Annotated[float, Field(gt=0, description="The peak, after the warm-up.")]
WarmUp = Annotated[
    float,
    Field(ge=0, lt=1, description="The share of steps in which the rate rises. A cosine follows."),
]


class Schedule(Settings):
    """How one phase moves the weights."""

    optimiser: OptimiserName = "adamw"
    learning_rate: LearningRate = 7e-3
    warm_up: WarmUp = 0.1


class Pretraining(Schedule):
    epochs: int = Field(
        0,
        ge=0,
        description="Before the labels: epochs on the training negatives, half of them with a "
        "fresh signal added. For binary tasks.",
    )
    signals: str = Field(
        BLACK_HOLES,
        description="The simulator's mergers, a `.npy` file of clean signals, or a "
        "`file.py:function` that takes `(count, generator)` and returns that many.",
    )
    snr: float = Field(
        6.2, ge=1, description="Their mean signal-to-noise ratio, in the band that `signal` keeps."
    )
    snr_spread: float = Field(1.7, ge=0, description="Its normal spread. No draw is below 1.")
    per_channel: bool = Field(
        False, description="Give each channel that ratio, instead of all of them together."
    )


class PseudoLabel(Settings):
    rounds: int = Field(
        0, ge=0, le=20, description="Times to label the test rows anew and train on with them."
    )
    share: float = Field(
        1, gt=0, description="The most test rows an epoch draws, for each labelled row."
    )
    length: float = Field(0.5, gt=0, description="A round's epochs, as a part of `epochs`.")
    teacher: Literal["self", "ensemble"] = Field(
        "self",
        description="The fold's latest model, or its mean with the same fold's model from every "
        "space's default trial.",
        json_schema_extra=only_with("pseudo_label.rounds"),
    )
    labels: Literal["soft", "hard"] = Field(
        "soft",
        description="The teacher's scores, or its classes without the `unsure` rows.",
        json_schema_extra=only_with("pseudo_label.rounds"),
    )
    unsure: tuple[Chance, Chance] = Field(
        (0.4, 0.85),
        description="Hard labels leave out a row with a score between these. "
        "Among many classes, its top score must reach the second.",
        json_schema_extra=only_with("pseudo_label.rounds"),
    )

    @field_validator("unsure")
    @classmethod
    def _lowest_first(cls, band: tuple[float, float]) -> tuple[float, float]:
        if band[0] > band[1]:
            raise ValueError(f"the lower score comes first, as in [{band[1]:g}, {band[0]:g}]")
        return band


class RankLoss(Schedule):
    optimiser: OptimiserName = "ranger_lars"
    learning_rate: LearningRate = 2e-4
    warm_up: WarmUp = 0
    epochs: int = Field(
        0,
        ge=0,
        description="At the end: epochs of putting positives above negatives, as AUC asks. "
        "After pseudo-label rounds, they have hard pseudo-labels too.",
    )


class BestEpoch(Settings):
    by: Literal["last", "auc", "loss"] = Field(
        "last", description="Which epoch of a phase to keep: the last, or the best on inner rows."
    )
    share: float = Field(
        0.1, gt=0, le=0.5, description="Of the training rows, set aside to choose the best."
    )


class NetworkSettings(Schedule, InputSettings):
    epochs: Count | Literal["auto"] = Field(
        "auto", description="`auto` takes as many as the budget allows, up to the family's limit."
    )
    batch_size: int = Field(64, ge=2, description="Rows a step, over all workers.")
    weight_decay: float = Field(0.05, ge=0, description="Decoupled, and on kernels only.")
    dropout: float = Field(0.1, ge=0, lt=1, description="Before the last layer.")
    mixup: float = Field(
        0,
        ge=0,
        description="Mix pairs of rows and their labels, in shares from Beta(`mixup`, `mixup`). "
        "Waveforms are mixed before any picture but `mel` is made.",
    )
    hard_positives: float = Field(
        0, ge=0, description="A positive with the score p counts 1 + this x (1 - p) times."
    )
    precision: Precision | Literal["auto"] = Field(
        "auto", description="Of training. `auto` times what the device has and takes the faster."
    )
    compile: bool | Literal["auto"] = Field(
        "auto",
        description="Train through `torch.compile`. "
        "`auto` times it where a fold takes over ten minutes, and takes it if it is faster.",
    )
    seed: int = Field(0, description="Of the initial weights, the batches and the augmentation.")
    best_epoch: BestEpoch = BestEpoch()
    pretraining: Pretraining = Field(
        Pretraining(), json_schema_extra=only_for("signal") | only_with("pretraining.epochs")
    )
    pseudo_label: PseudoLabel = PseudoLabel()
    rank_loss: RankLoss = Field(RankLoss(), json_schema_extra=only_with("rank_loss.epochs"))
