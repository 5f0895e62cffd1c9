"""A wide ResNet of basic blocks, with a small stem and channel dropout."""

from torch import Tensor, nn

from trainables.detection.settings import PageNetwork


def _normed(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *_normed(inputs, outputs, 3, stride),
            nn.ReLU(inplace=True),
            nn.Dropout2d(dropout),
            *_normed(outputs, outputs, 3, 1),
        )
        is_alike = (inputs, stride) == (outputs, 1)
        self.shortcut = nn.Sequential(*[] if is_alike else _normed(inputs, outputs, 1, stride))

    def forward(self, features: Tensor) -> Tensor:
        summed: Tensor = self.residual(features) + self.shortcut(features)
        return summed.relu_()


class Backbone(nn.Sequential):
    def __init__(self, channels: int, settings: PageNetwork) -> None:
        self.width, self.stride = settings.width, settings.strides[0]
        super().__init__(
            nn.Sequential(*_normed(channels, self.width, 3, self.stride), nn.ReLU(inplace=True))
        )
        for stage, (count, stride) in enumerate(
            zip(settings.blocks, settings.strides[1:], strict=True)
        ):
            if count:
                wider, dropout = settings.width * 2**stage, settings.block_dropout
                later = (Block(wider, wider, 1, dropout) for _ in range(count - 1))
                self.append(nn.Sequential(Block(self.width, wider, stride, dropout), *later))
                self.width, self.stride = wider, self.stride * stride
