"""A signal as a square picture of time against frequency, for image networks."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Spectrogram(nn.Module):
    """(rows, channels, samples) to (rows, channels, size, size) of log magnitudes."""

    window: Tensor

    def __init__(self, samples: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.stride = max(1, samples // size)
        window = torch.hann_window(2 * max(self.stride, size))
        self.register_buffer("window", window / window.norm(), persistent=False)

    def forward(self, signals: Tensor) -> Tensor:
        with torch.autocast(signals.device.type, enabled=False):
            span = len(self.window)
            padding = (span - self.stride + 1) // 2
            frames = functional.pad(signals, (padding, padding)).unfold(2, span, self.stride)
            spectra = torch.view_as_real(torch.fft.rfft(frames * self.window)[..., 1:])
            power = spectra[..., 0].square() + spectra[..., 1].square()
            if power.shape[2:] != (self.size, self.size):
                power = functional.adaptive_avg_pool2d(power, self.size)
            return power.log1p().transpose(2, 3).contiguous(memory_format=torch.channels_last)


class FrequencyChannel(nn.Module):
    """Adds a plane that rises from -1 to 1 with frequency, which convolutions cannot else see."""

    def forward(self, pictures: Tensor) -> Tensor:
        rows, _, height, width = pictures.shape
        ramp = torch.arange(height, device=pictures.device)[:, None] * (2 / height) - 1
        planes = torch.cat([pictures, ramp.expand(rows, 1, height, width)], dim=1)
        return planes.contiguous(memory_format=torch.channels_last)
