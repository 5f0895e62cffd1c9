"""G2Net's V2 and its preprocessing, written the obvious way: a peer to time, and an oracle."""

import numpy as np
import scipy.signal
import torch
from torch import nn
from torch.nn import functional


class GeM(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.window, self.p = window, nn.Parameter(torch.full((1,), 3.0))

    def forward(self, x):
        return functional.avg_pool1d(x.clamp(min=1e-6).pow(self.p), self.window).pow(1 / self.p)


def normed(inputs, outputs, taps):
    return [
        nn.Conv1d(inputs, outputs, taps, padding=taps // 2, bias=False),
        nn.BatchNorm1d(outputs),
    ]


class Block(nn.Module):
    def __init__(self, inputs, outputs, taps, shortens):
        super().__init__()
        self.residual = nn.Sequential(
            *normed(inputs, outputs, taps), nn.SiLU(), *normed(outputs, outputs, taps)
        )
        self.shortcut = nn.Identity()
        if shortens:
            self.residual.append(GeM(4))
            self.shortcut = nn.Sequential(*normed(inputs, outputs, taps), GeM(4))

    def forward(self, x):
        return functional.silu(self.residual(x) + self.shortcut(x))


def stage(inputs, outputs, taps):
    return nn.Sequential(Block(inputs, outputs, taps, True), Block(outputs, outputs, taps, False))


class PlainV2(nn.Module):
    """Its weights come in the order of `wave_cnn`'s."""

    def __init__(self, n=16, dropout=0.5):
        super().__init__()
        self.ligo_a, self.virgo_a = (
            nn.Sequential(
                nn.Conv1d(1, n, 127, padding=63),
                nn.BatchNorm1d(n),
                nn.SiLU(),
                nn.Conv1d(n, n, 127, padding=63),
                GeM(2),
                stage(n, n, 31),
            )
            for _ in range(2)
        )
        self.ligo_b, self.virgo_b = stage(n, n, 31), stage(n, n, 31)
        self.joint = stage(3 * n, 3 * n, 31)
        self.trunk = nn.Sequential(stage(6 * n, 4 * n, 15), stage(4 * n, 8 * n, 7))
        self.head = nn.Sequential()
        for inputs in (16 * n, 256):
            self.head.extend(
                [nn.Linear(inputs, 256), nn.BatchNorm1d(256), nn.Dropout(dropout), nn.SiLU()]
            )
        self.head.append(nn.Linear(256, 1))

    def forward(self, x):
        ligo, virgo = self.ligo_a(torch.cat([x[:, :1], x[:, 1:2]])), self.virgo_a(x[:, 2:])
        joint = self.joint(torch.cat([*ligo.chunk(2), virgo], dim=1))
        x = self.trunk(torch.cat([*self.ligo_b(ligo).chunk(2), self.virgo_b(virgo), joint], dim=1))
        return self.head(torch.cat([x.amax(dim=2), x.mean(dim=2)], dim=1))


class Waves(torch.utils.data.Dataset):
    """Whitens and augments one sample at a time."""

    def __init__(self, strain, labels):
        self.strain, self.labels = strain, labels
        self.window = scipy.signal.windows.tukey(2 * strain.shape[2], 0.5)
        self.noise = np.mean([abs(self.spectrum(one)) for one in strain[labels == 0][:64]], axis=0)

    def __len__(self):
        return len(self.strain)

    def spectrum(self, wave):
        half = wave.shape[1] // 2
        extended = np.pad(wave * 1e20, ((0, 0), (half, half)), "reflect", reflect_type="odd")
        return np.fft.rfft(extended * self.window)

    def __getitem__(self, row):
        rng, n = np.random.default_rng(), self.strain.shape[2]
        wave = np.fft.irfft(self.spectrum(self.strain[row]) / self.noise)
        wave = wave[:, n // 2 : n // 2 + n] * rng.choice([-1, 1])
        wave = wave[[1, 0, 2]] if rng.random() < 0.5 else wave
        start = rng.integers(2 * 96 + 1)
        wave = np.pad(wave, ((0, 0), (96, 96)))[:, start : start + n]
        wave += rng.normal(0, rng.uniform(1.5e-5, 2.25e-4), wave.shape)
        start = rng.integers(n)
        wave[:, start : start + rng.integers(int(0.03 * n))] = 0
        return wave.astype(np.float32), np.float32([self.labels[row]])
