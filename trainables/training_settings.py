"""How a network is trained. Each setting can be searched from a spec."""

from typing import Literal

from pydantic import Field

from trainables.settings import Count, InputSettings, Settings

Precision = Literal["float32", "bfloat16", "float16"]


class PseudoLabel(Settings):
    rounds: int = Field(
        0, ge=0, le=20, description="Times to train on with the fold's own soft test predictions."
    )
    share: float = Field(
        1, gt=0, description="The most test rows an epoch draws, for each labelled row."
    )
    length: float = Field(0.5, gt=0, description="A round's epochs, as a part of `epochs`.")


class NetworkSettings(InputSettings):
    epochs: Count | Literal["auto"] = Field(
        "auto", description="`auto` takes as many as the budget allows, up to the family's limit."
    )
    batch_size: int = Field(64, ge=2, description="Rows a step, over all workers.")
    learning_rate: float = Field(7e-3, gt=0, description="AdamW's peak, after the warm-up.")
    weight_decay: float = Field(0.05, ge=0, description="AdamW's decay, on kernels only.")
    dropout: float = Field(0.1, ge=0, lt=1, description="Before the last layer.")
    precision: Precision | Literal["auto"] = Field(
        "auto", description="Of training. `auto` times what the device has and takes the faster."
    )
    compile: bool | Literal["auto"] = Field(
        "auto",
        description="Train through `torch.compile`. "
        "`auto` times it where a fold takes over ten minutes, and takes it if it is faster.",
    )
    seed: int = Field(0, description="Of the initial weights, the batches and the augmentation.")
    pseudo_label: PseudoLabel = PseudoLabel()
