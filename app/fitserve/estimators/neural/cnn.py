"""Convolutional networks for image columns."""

from functools import partial

import torch
from torch import Tensor, nn

from fitserve.estimators.neural.architectures import CnnArchitecture
from fitserve.estimators.neural.columns import Branch, Columns
from fitserve.estimators.neural.shapes import Shapes
from fitserve.estimators.neural.supervised import Network, PlainHead


def _convolution(inputs: int, outputs: int, size: int = 3, padding: int = 1, pool: bool = False) -> nn.Sequential:
    """Pooling first leaves a quarter of the work for what follows."""
    pooling = nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity()
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, padding=padding, bias=False), pooling, nn.BatchNorm2d(outputs), nn.ReLU()
    )


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner = nn.Sequential(_convolution(width, width), _convolution(width, width))

    def forward(self, values: Tensor) -> Tensor:
        return values + self.inner(values)


def _lenet(channels: int, side: int) -> tuple[list[nn.Module], int]:
    """LeNet-5's sizes, with ReLU, max pooling and batch normalisation."""
    pictures = [_convolution(channels, 6, 5, 2, pool=True), _convolution(6, 16, 5, 0 if side >= 16 else 2, pool=True)]
    dense = [nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()]
    return [*pictures, nn.AdaptiveMaxPool2d(5), *dense], 84


def _resnet(channels: int, side: int) -> tuple[list[nn.Module], int]:
    layers: list[nn.Module] = [_convolution(channels, 32, pool=side > 16)]
    layers += [_convolution(32, 32, pool=True) for halvings in (1, 2, 3) if side > 24 << halvings]
    layers += [Residual(32), _convolution(32, 64, pool=True), Residual(64), _convolution(64, 128, pool=side > 8)]
    return [*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten()], 512


class Picture(Branch):
    def __init__(self, options: CnnArchitecture, shape: tuple[int, int, int]) -> None:
        super().__init__()
        layers, self.width = (_lenet if options.architecture == "lenet" else _resnet)(shape[0], min(shape[1:]))
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.augment = options.augment

    def forward(self, images: Tensor) -> Tensor:
        if self.training and self.augment:
            with torch.autocast(images.device.type, enabled=False):
                images = _jittered(images, flip=self.augment == "flip")
        return self.layers(images.contiguous(memory_format=torch.channels_last))


def _jittered(images: Tensor, flip: bool) -> Tensor:
    """Each image a little shifted, turned, sheared and scaled."""
    reach = images.new_tensor([[0.12, 0.15, 0.12], [0.15, 0.12, 0.12]])
    affine = torch.eye(2, 3, device=images.device) + reach * (
        2 * torch.rand(len(images), 2, 3, device=images.device) - 1
    )
    if flip:
        affine[:, :, 0] *= torch.randint(2, (len(images), 1), device=images.device) * 2 - 1
    grid = nn.functional.affine_grid(affine, list(images.shape), align_corners=False)
    return nn.functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def build_cnn(options: CnnArchitecture, shapes: Shapes) -> Network:
    columns = Columns(shapes, image=partial(Picture, options))
    return Network(columns, PlainHead(columns, shapes.outputs, options.dropout), options.architecture == "resnet")
