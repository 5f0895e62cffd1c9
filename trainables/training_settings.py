"""How a network is trained. Each setting can be searched from a spec."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator

from trainables.settings import (
    Count,
    InputSettings,
    Settings,
    Views,
    only_for,
    only_when,
    only_with,
)

BLACK_HOLES = "black_holes"

Precision = Literal["float32", "bfloat16", "float16"]
Optimiser = Literal["adamw", "ranger_lars", "sgd", "nesterov", "muon"]
Balance = Literal["none", "median", "max"]

Chance = Annotated[float, Field(ge=0, le=1)]
OptimiserName = Annotated[
    Optimiser,
    Field(
        description="`ranger_lars` is RAdam with a trust ratio, inside Lookahead. `sgd` and "
        "`nesterov` have momentum 0.9. `muon` orthogonalises the hidden kernels' updates."
    ),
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
    oof: bool = Field(
        False,
        description="Treat the fold's out-of-fold rows as test rows too, so that their score shows "
        "what a round does for the rows that it labels.",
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
    by: Literal["last", "auc", "accuracy", "kappa", "loss"] = Field(
        "last", description="Which epoch of a phase to keep: the last, or the best on inner rows."
    )
    share: float = Field(
        0.1, gt=0, le=0.5, description="Of the training rows, set aside to choose the best."
    )
    patience: Count | None = Field(
        None, description="End a phase after this many epochs without a better one."
    )
    carry: Literal["best", "last"] = Field(
        "best", description="The weights that `first_phase` and `second_phase` pass on."
    )


class RateDecay(Settings):
    kind: Literal["cosine", "steps", "plateau"] = Field(
        "cosine",
        description="After the warm-up: half a cosine to zero, drops at set times, or a drop "
        "whenever `best_epoch.by` stalls.",
    )
    factor: float = Field(0.1, gt=0, le=1, description="What each drop multiplies the rate by.")
    at_epochs: tuple[Count, ...] = Field(
        (),
        description="Drop after these numbers of epochs.",
        json_schema_extra=only_when(**{"rate_decay.kind": "steps"}),
    )
    every_steps: Count | None = Field(
        None,
        description="Drop each time that this many steps have passed.",
        json_schema_extra=only_when(**{"rate_decay.kind": "steps"}),
    )
    patience: Count = Field(
        5,
        description="Drop at the end of this many epochs without a better one.",
        json_schema_extra=only_when(**{"rate_decay.kind": "plateau"}),
    )


class Rules(Settings):
    """What the phases on labels do besides following their schedule."""

    rate_decay: RateDecay = RateDecay()
    first_layer_rate: float = Field(
        1,
        gt=0,
        le=1,
        description="The first layer's learning rate, as a part of the last's. "
        "Those between them rise geometrically.",
    )
    bias_rate: float = Field(1, gt=0, description="Multiplies the learning rate of biases.")
    adam_epsilon: float = Field(1e-8, gt=0, description="Of `adamw`.")
    l2_penalty: float = Field(
        0, ge=0, description="Adds this times the sum of the kernels' squares to the loss."
    )
    l1_penalty: float = Field(
        0, ge=0, description="Adds this times the sum of the first kernel's magnitudes."
    )
    clip_norm: float | None = Field(
        None, gt=0, description="The largest norm of each tensor's gradient, taken separately."
    )
    cutmix: float = Field(
        0,
        ge=0,
        description="Paste a patch of another row, of a share from Beta(`cutmix`, `cutmix`), and "
        "mix the labels. With `mixup` too, a batch gets one or the other.",
    )
    weight_average: float = Field(
        0,
        ge=0,
        lt=1,
        description="Keep a moving average of the weights, with this decay a step, and use that.",
    )
    norm_batches: int = Field(
        0,
        ge=0,
        description="After training, estimate batch norm's statistics anew on this many batches.",
    )


class Sampling(Settings):
    balance: Balance = Field(
        "none", description="Fill each class with copies, up to the median or the largest class."
    )
    scale: float = Field(
        1, gt=0, le=100, description="Multiplies the size that classes are filled to."
    )
    trim: bool = Field(False, description="Cut larger classes down to that size.")
    offline: int = Field(
        0,
        ge=0,
        le=1000,
        description="Fix this many augmentations of each row in advance. 0 draws one at each read.",
    )
    originals: Literal["augmented", "plain"] = Field(
        "augmented", description="`plain` augments only the copies that `balance` adds."
    )
    resample: Chance = Field(
        0,
        description="Draw each epoch with replacement. In epoch t, a class's weight is a = this "
        "to the power t of what makes classes equal, and 1 - a of `final_weights`. 0 is off.",
    )
    final_weights: tuple[Annotated[float, Field(gt=0)], ...] = Field(
        (), description="Of a row of each class, in order. By default all 1."
    )


class EarlierPhase(Settings):
    """Where a value is not given, it is the last phase's."""

    epochs: int = Field(0, ge=0, description="On the labels, before the last phase. 0 skips it.")
    learning_rate: LearningRate | None = None
    batch_size: Annotated[int, Field(ge=2)] | None = None
    size: Annotated[int, Field(ge=8, le=4096)] | None = Field(
        None, description="A network that grows with its input passes on the layers that fit."
    )
    strength: Chance | None = Field(None, description="Instead of `augment.strength`.")
    shift: Annotated[float, Field(ge=0)] | None = Field(
        None, description="Instead of `augment.limits.shift`.", json_schema_extra=only_for("image")
    )
    balance: Balance | None = Field(None, description="Instead of `sampling.balance`.")
    scale: Annotated[float, Field(gt=0, le=100)] | None = Field(
        None, description="Instead of `sampling.scale`."
    )


class Pairs(Settings):
    epochs: int = Field(
        0,
        ge=0,
        description="At the end: epochs of a small network on the features of a row and of its "
        "partner. Needs `data.side`.",
    )
    views: Count = Field(50, description="Over which each feature's mean and deviation are taken.")
    checkpoints: Literal[1, 3] = Field(
        1,
        description="3 averages the small networks of three epochs: the best by `best_epoch.by`, "
        "the best by loss, and the last.",
    )
    partner: bool = Field(True, description="`false` leaves the partner's features out.")
    width: Count = Field(16, description="Of its two hidden layers, after maxout.")
    learning_rate: LearningRate = Field(
        5e-4, description="Of Adam. It falls tenfold after 60%, 80% and 90% of the epochs."
    )
    batch_size: int = Field(128, ge=2, description="Rows a step.")
    l1_penalty: float = Field(2e-5, ge=0, description="On its first layer.")
    l2_penalty: float = Field(0.005, ge=0, description="On all its layers.")
    balanced: Chance = Field(0, description="The share of batches drawn with equal classes.")
    uniform: Chance = Field(0.3, description="The share drawn uniformly, with replacement.")


class NetworkSettings(Rules, Schedule, InputSettings):
    epochs: Count | Literal["auto"] = Field(
        "auto", description="`auto` takes as many as the budget allows, up to the family's limit."
    )
    tta: Views = Field(4, description="Views averaged for each prediction.")
    batch_size: int = Field(64, ge=2, description="Rows a step, over all workers.")
    weight_decay: float = Field(
        0.05, ge=0, description="On kernels only. Decoupled, except in `sgd` and `nesterov`."
    )
    dropout: float = Field(0.1, ge=0, lt=1, description="Before the last layer.")
    mixup: float = Field(
        0,
        ge=0,
        description="Mix pairs of rows and their labels, in shares from Beta(`mixup`, `mixup`). "
        "Waveforms are mixed before any picture but `mel` is made.",
    )
    label_smoothing: float = Field(
        0, ge=0, lt=1, description="The share of each label that is spread over all classes."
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
    max_layers: Count | None = Field(
        None,
        description="Skip points whose network has more. As in Keras, norms, pools, dropout and "
        "flattening count, and activations do not.",
    )
    max_parameters: Count | None = Field(None, description="Likewise, for its parameters.")
    sampling: Sampling = Sampling()
    best_epoch: BestEpoch = BestEpoch()
    pretraining: Pretraining = Field(
        Pretraining(), json_schema_extra=only_for("signal") | only_with("pretraining.epochs")
    )
    pseudo_label: PseudoLabel = PseudoLabel()
    rank_loss: RankLoss = Field(RankLoss(), json_schema_extra=only_with("rank_loss.epochs"))
    first_phase: EarlierPhase = Field(
        EarlierPhase(), json_schema_extra=only_with("first_phase.epochs")
    )
    second_phase: EarlierPhase = Field(
        EarlierPhase(), json_schema_extra=only_with("second_phase.epochs")
    )
    pairs: Pairs = Field(Pairs(), json_schema_extra=only_with("pairs.epochs"))

    def earlier_phases(self) -> dict[str, Self]:
        """Each as whole settings, in which it is the last phase."""
        phases: dict[str, Self] = {}
        later: dict[str, Settings] = {"pairs": Pairs(), "pseudo_label": PseudoLabel()}
        for name in ("second_phase", "first_phase"):
            later[name] = EarlierPhase()
            if (phase := getattr(self, name)).epochs:
                whole = self.model_dump() | {key: one.model_dump() for key, one in later.items()}
                sections = {"strength": whole["augment"], "shift": whole["augment"]["limits"]}
                sections |= dict.fromkeys(("balance", "scale"), whole["sampling"])
                for key, value in phase.model_dump(exclude_none=True).items():
                    sections.get(key, whole)[key] = value
                phases[name] = self.model_validate(whole)
        return dict(reversed(phases.items()))
