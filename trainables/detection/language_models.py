"""Networks that read a page's characters in order and say what each, and each gap, should hold.

A text is (rows, steps, 4): a token, its confidence and its place. The outputs are
(rows, steps, 2, tokens + 2): for the present character and for one missed after it, logits and an
offset. Either can be `NOTHING`, so the corrected text may be shorter or longer.
"""

import torch
from torch import Tensor, nn

from trainables.detection.settings import Corrector

PAD, START, END, NOTHING, N_RESERVED = range(5)


class LanguageModel(nn.Module):
    def __init__(self, settings: Corrector, n_tokens: int) -> None:
        super().__init__()
        self.width, self.n_tokens = 2 * settings.width, n_tokens
        self.tokens, self.numbers = nn.Embedding(n_tokens, self.width), nn.Linear(3, self.width)

    def embedded(self, text: Tensor) -> Tensor:
        features: Tensor = self.tokens(text[..., 0].long()) + self.numbers(2 * text[..., 1:] - 1)
        return features

    def read(self, text: Tensor) -> Tensor:
        """As `forward`, without being told the right answers of the steps before."""
        outputs: Tensor = self(text, text)
        return outputs


class _GruBlock(nn.Module):
    def __init__(self, settings: Corrector) -> None:
        super().__init__()
        width = settings.width
        self.gru = nn.GRU(2 * width, width, 2, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, features: Tensor) -> Tensor:
        summed: Tensor = features + self.dropout(self.gru(features)[0])
        return summed


class Tagger(LanguageModel):
    def __init__(self, settings: Corrector, n_tokens: int) -> None:
        super().__init__(settings, n_tokens)
        self.streams = nn.ModuleList(
            nn.Sequential(
                *(_GruBlock(settings) for _ in range(settings.blocks)),
                nn.Linear(self.width, n_tokens + 2),
            )
            for _ in ("present", "missed")
        )

    def forward(self, text: Tensor, _: Tensor) -> Tensor:
        features = self.embedded(text)
        return torch.stack([stream(features) for stream in self.streams], dim=2)


class _Translator(LanguageModel):
    """Its decoder is given each step's character, and its own two answers at the step before."""

    def __init__(self, settings: Corrector, n_tokens: int) -> None:
        super().__init__(settings, n_tokens)
        self.answers, self.head = (
            nn.Embedding(n_tokens, settings.width),
            nn.Linear(self.width, 2 * (n_tokens + 2)),
        )

    def translate(self, source: Tensor, target: Tensor, is_padding: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, text: Tensor, answers: Tensor) -> Tensor:
        source = self.embedded(text)
        before = nn.functional.pad(answers, (0, 0, 1, -1), value=START)
        features = self.translate(
            source, source + self.answers(before).flatten(2), text[..., 0] == PAD
        )
        outputs: Tensor = self.head(features).unflatten(2, (2, -1))
        return outputs

    def read(self, text: Tensor) -> Tensor:
        """Greedy decoding, all steps at once: each pass settles at least one more of them."""
        answers = torch.stack([text[..., 0], torch.full_like(text[..., 0], NOTHING)], dim=2).long()
        for _ in range(text.shape[1]):
            outputs: Tensor = self(text, answers)
            if torch.equal(answers, answers := outputs[..., : self.n_tokens].argmax(dim=3)):
                break
        return outputs


class Attention(_Translator):
    def __init__(self, settings: Corrector, n_tokens: int) -> None:
        super().__init__(settings, n_tokens)
        cell, width = nn.LSTM if settings.cell == "lstm" else nn.GRU, self.width
        self.encoder = cell(
            width, settings.width, settings.blocks, batch_first=True, bidirectional=True
        )
        self.decoder = cell(width, width, settings.blocks, batch_first=True)
        self.attention = nn.MultiheadAttention(width, 1, settings.dropout, batch_first=True)

    def translate(self, source: Tensor, target: Tensor, is_padding: Tensor) -> Tensor:
        memory, state = self.encoder(source)[0], self.decoder(target)[0]
        features: Tensor = target + state + self.attention(state, memory, memory, is_padding)[0]
        return features


class Transformer(_Translator):
    def __init__(self, settings: Corrector, n_tokens: int) -> None:
        super().__init__(settings, n_tokens)
        self.steps = nn.Embedding(settings.window + 2, self.width)
        layers, inner = settings.blocks, 4 * self.width
        self.body = nn.Transformer(
            self.width, 8, layers, layers, inner, settings.dropout, batch_first=True
        )
        self.body.encoder.use_nested_tensor = False  # A prototype, which warns of itself.

    def translate(self, source: Tensor, target: Tensor, is_padding: Tensor) -> Tensor:
        steps = self.steps.weight[: source.shape[1]]
        features: Tensor = self.body(
            source + steps,
            target + steps,
            tgt_mask=self.body.generate_square_subsequent_mask(len(steps), source.device),
            src_key_padding_mask=is_padding,
            memory_key_padding_mask=is_padding,
        )
        return features


DESIGNS: dict[str, type[LanguageModel]] = {
    "gru": Tagger,
    "attention": Attention,
    "transformer": Transformer,
}
