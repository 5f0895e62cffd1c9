"""Endless training rows for a detector: the fold's own noise, half of it with a fresh signal."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ensembling.errors import InputError
from trainables import team
from trainables.batches import Examples, Lesson
from trainables.clean_signals import Draw
from trainables.data.dataset import Fold, Rows
from trainables.feed import Feed
from trainables.model import Batch
from trainables.training_settings import NetworkSettings
from trainables.transforms.signal_front import SignalFront

_FAINTEST_SNR = 1.0


class Injector:
    """Adds signals to rows, at a signal-to-noise ratio measured against the fold's own noise."""

    def __init__(self, draw: Draw, settings: NetworkSettings, feed: Feed, fold: Fold) -> None:
        self.draw, self.settings, self.feed = draw, settings.pretraining, feed
        if isinstance(feed.front, SignalFront) and feed.front.whiten:
            self.whitening = feed.front
        else:
            whitened = settings.signal.model_copy(update={"whiten": True})
            self.whitening = SignalFront(fold.layout, whitened)
            self.whitening.fit(fold)
            self.whitening.to(feed.device)

    def __call__(self, rows: Rows, chosen: Rows) -> Batch:
        """The rows as the feed gives them, with a signal in those at the `chosen` places."""
        batch, front, device = self.feed(rows), self.feed.front, self.feed.device
        if len(chosen) == 0:
            return batch
        generator = torch.Generator(device).manual_seed(int(torch.randint(2**31, ())))
        signals = self.draw(len(chosen), generator)
        # To the size of the data, or float32 might not hold the squares of the whitened signal.
        peaks = signals.abs().amax(dim=(1, 2), keepdim=True)
        signals = signals / torch.where(peaks > 0, peaks, 1) / self.whitening.gain.max()
        white = self.whitening(signals)
        gains, at = self._gains(white, generator), torch.from_numpy(chosen).to(device)
        if isinstance(front, SignalFront):
            # It is linear, so this equals adding first, and the noise is already prepared.
            batch.prepared[at] += gains * (white if front is self.whitening else front(signals))
        else:
            noise = torch.from_numpy(self.feed.inputs[rows[chosen]]).to(device)
            batch.prepared[at] = front(noise + gains * signals)
        return batch

    def _gains(self, white: Tensor, generator: torch.Generator) -> Tensor:
        settings = self.settings
        wanted = white.new_empty(len(white), 1, 1)
        wanted.normal_(settings.snr, settings.snr_spread, generator=generator)
        energy = white.square().sum(dim=2 if settings.per_channel else (1, 2), keepdim=True)
        # Whitened noise has all of its unit variance in the band that is passed.
        found = (energy * self.whitening.passed_share).sqrt()
        return torch.where(found > 0, wanted.clamp_min(_FAINTEST_SNR) / found, 0)


@dataclass(frozen=True, kw_only=True)
class Injections(Examples):
    injector: Injector

    @classmethod
    def of(cls, injector: Injector, fold: Fold) -> Injections:
        """An epoch is as long as one on the labels, and has only the training negatives' noise."""
        negatives, length = fold.train_rows[fold.train_labels == 0], len(fold.train_rows)
        if len(negatives) == 0:
            raise InputError("pretraining needs negative rows, and this fold trains on none.")
        with team.device():
            wanted, weights = torch.zeros(length, 1), torch.ones(length)
        rows = np.resize(negatives, length)
        return cls(injector.feed, rows, wanted, weights, length, injector=injector)

    def lesson(self, places: Rows) -> Lesson:
        has_signal = torch.rand(len(places)) < 0.5
        batch = self.injector(self.rows[places], np.flatnonzero(has_signal))
        return Lesson(batch, has_signal[:, None].to(self.wanted), self.weights[: len(places)])
