"""The settings of `faster_rcnn`."""

from typing import Annotated, Literal

from pydantic import Field

from trainables.settings import Count, Settings, only_when, only_with
from trainables.training_settings import (
    Chance,
    LearningRate,
    OptimiserName,
    Precision,
    RateDecay,
    Rules,
    Schedule,
)

Rate = Annotated[float, Field(ge=0, lt=1)]
Blocks = Annotated[int, Field(ge=0, le=100)]
Stride = Annotated[int, Field(ge=1, le=2)]


class Steps(Schedule):
    optimiser: OptimiserName = "muon"
    learning_rate: LearningRate = 4e-3
    batch_size: int = Field(8, ge=2, description="Crops or texts a step, over all workers.")
    weight_decay: float = Field(0.05, ge=0, description="On kernels only.")
    halve_at: tuple[Count, ...] = Field(
        (), description="The epochs after which the rate halves. With none, it follows a cosine."
    )
    clip_norm: float | None = Field(None, gt=0, description="Of each tensor's gradient.")

    @property
    def rules(self) -> Rules:
        halving = RateDecay(kind="steps", factor=0.5, at_epochs=self.halve_at)
        return Rules(rate_decay=halving if self.halve_at else RateDecay(), clip_norm=self.clip_norm)


class PageNetwork(Steps):
    width: Count = Field(16, description="Channels of the first stage. Each later one doubles it.")
    blocks: tuple[Blocks, Blocks, Blocks, Blocks] = Field(
        (0, 1, 2, 0), description="Residual blocks in each stage. 0 leaves a stage out."
    )
    strides: tuple[Stride, Stride, Stride, Stride, Stride] = Field(
        (2, 1, 2, 2, 1), description="Of the stem, and of each stage."
    )
    block_dropout: Rate = Field(0, description="Of whole channels, in each residual block.")
    dropout: Rate = Field(0, description="On the features, before the head.")
    colour: bool = Field(True, description="See colour, where the images have any.")
    crop: Annotated[int, Field(ge=32)] | None = Field(
        128, description="Train on random squares of this side, or with `null` on whole images."
    )
    epochs: Count | Literal["auto"] = Field(
        "auto",
        description="In each, the crops cover the images' area once. `auto` fits the budget.",
    )
    precision: Precision | Literal["auto"] = Field(
        "auto", description="Of training. `auto` times what the device has and takes the faster."
    )


class Proposer(PageNetwork):
    hidden: Count = Field(64, description="Channels inside each of the two heads.")
    anchors: int = Field(3, ge=1, le=64, description="Sizes, by k-means on the training boxes.")
    positive_iou: Chance = Field(
        0.5, description="An anchor is positive above this, or as a box's best."
    )
    negative_iou: Chance = Field(0.4, description="Under this it is negative. Others are ignored.")
    positive_weight: float = Field(2, gt=0, description="Of a positive anchor's cross-entropy.")
    offset_weight: float = Field(
        50, ge=0, description="Of the offsets' loss, as a mean over all anchors."
    )


class Classifier(PageNetwork):
    copies: int = Field(
        1,
        ge=0,
        le=20,
        description="Classifiers of different seeds to average. With one class, 0 will do.",
    )
    width: Count = Field(24, description="Channels of the first stage. Each later one doubles it.")
    pooling: Literal["align", "pool"] = Field("align", description="ROI Align, or ROI pooling.")
    grid: int = Field(3, ge=1, le=14, description="The side to which a box's features are pooled.")
    hidden: Count = Field(256, description="Units of the dense layer.")
    hidden_dropout: Rate = Field(0.3, description="After it.")
    boxes: Count = Field(48, description="The most proposals that it learns from in each crop.")
    least_score: Chance = Field(0.3, description="Of the proposals that it learns from.")
    true_boxes: bool = Field(True, description="Learn from the true boxes as well.")
    label_smoothing: Rate = Field(0.1, description="The share of a label spread over all classes.")
    learning_rate: LearningRate = 0.01


class Detect(Settings):
    least_score: Chance = Field(0.15, description="Of the proposals that are kept.")
    overlap: Chance = Field(
        0.45, description="Of the smaller box's area. Above it, the lower score is suppressed."
    )
    scales: tuple[Annotated[float, Field(ge=0.25, le=4)], ...] = Field(
        (1,), min_length=1, description="Detect on the image at each of these sizes, and fuse."
    )
    least_chance: Chance = Field(0.05, description="Of a box's class, for it to be kept.")
    confidence: Literal["both", "classifier"] = Field(
        "both",
        description="The geometric mean of the proposal's score and the class's probability, "
        "or that probability alone.",
    )


class PageAugment(Settings):
    """Nothing is mirrored."""

    strength: Chance = Field(0.5, description="Scales each of these limits.")
    zoom: float = Field(0.5, ge=0, description="The log of the scale of both axes.")
    aspect: float = Field(0.3, ge=0, description="The log of one axis's gain and the other's loss.")
    slant: float = Field(0.2, ge=0, le=0.5, description="Each axis's lean, in radians.")
    ripple: float = Field(2, ge=0, description="The spread of a smooth distortion, in pixels.")
    contrast: float = Field(1, ge=0, description="The log of a gain on every pixel.")
    brightness: float = Field(0.6, ge=0, description="An offset, in the units of `pixels`.")
    ghost: float = Field(
        0, ge=0, le=1, description="How strongly another image shows through, as ink does in paper."
    )
    noise: float = Field(0.3, ge=0, description="Normal noise's largest spread, in those units.")


class PagePseudoLabel(Settings):
    rounds: int = Field(
        0, ge=0, le=20, description="Times to box the test images anew and train on with them."
    )
    length: float = Field(0.5, gt=0, description="A round's epochs, as a part of each network's.")
    sure: Chance = Field(0.5, description="The least confidence of a box that counts as true.")


class Corrector(Steps):
    epochs: int = Field(
        0, ge=0, description="Of a language model that corrects the boxes' labels. 0 is off."
    )
    share: float = Field(
        0.15,
        gt=0,
        le=0.5,
        description="Of the training pages, kept from the detector to measure its errors on.",
    )
    apply: Literal["if_better", "always"] = Field(
        "if_better", description="Correct only if that raises the cross-fitted F1 on those pages."
    )
    design: Literal["gru", "attention", "transformer"] = Field(
        "gru", description="A bidirectional tagger, or one of two encoder-decoders."
    )
    cell: Literal["lstm", "gru"] = Field(
        "lstm",
        description="Of the encoder and the decoder.",
        json_schema_extra=only_when(**{"corrector.design": "attention"}),
    )
    width: int = Field(32, ge=4, multiple_of=4, description="Units. Embeddings have twice as many.")
    blocks: Count = Field(1, description="Residual blocks of two layers, or an encoder's layers.")
    dropout: Rate = Field(0.1, description="In each block.")
    window: int = Field(150, ge=2, le=1200, description="The most characters read at once.")
    reach: Chance = Field(
        0.15,
        description="A missed character goes only between two that are within this part of the "
        "page on both axes. A page counts as 20 characters a side at the least.",
    )
    optimiser: OptimiserName = "adamw"
    learning_rate: LearningRate = 0.01


class FasterRcnnSettings(Settings):
    pixels: Literal["by_page", "unit"] = Field(
        "by_page", description="Give each image median 0 and spread 1, or scale from 0 to 1."
    )
    seed: int = Field(0, description="Of the initial weights, the batches and the augmentation.")
    augment: PageAugment = PageAugment()
    proposer: Proposer = Proposer()
    classifier: Classifier = Classifier()
    detect: Detect = Detect()
    pseudo_label: PagePseudoLabel = Field(
        PagePseudoLabel(), json_schema_extra=only_with("pseudo_label.rounds")
    )
    corrector: Corrector = Field(Corrector(), json_schema_extra=only_with("corrector.epochs"))

    @property
    def share_aside(self) -> float:
        return self.corrector.share if self.corrector.epochs else 0
