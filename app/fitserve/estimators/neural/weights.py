"""A network's weights as one vector. Stepping, clipping, averaging and saving are then one call each."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class Weights:
    """The vector holds the matrices, then the other parameters, then running statistics."""

    def __init__(self, network: nn.Module) -> None:
        learned = [each for each in network.parameters() if each.requires_grad]
        matrices, others = [each for each in learned if each.dim() > 1], [each for each in learned if each.dim() <= 1]
        statistics = [each for name, each in network.named_buffers() if "running_" in name]
        tensors: list[Tensor] = [*matrices, *others, *statistics]
        decayed, trained = (sum(each.numel() for each in part) for part in (matrices, learned))
        self.vector = tensors[0].new_empty(sum(each.numel() for each in tensors))
        self.gradient = self.vector.new_zeros(trained)
        start = 0
        for each in tensors:
            each.data = self.vector.as_strided(each.shape, each.stride(), start).copy_(each.data)
            if each.requires_grad:
                each.grad = self.gradient.as_strided(each.shape, each.stride(), start)
            start += each.numel()
        self.groups = [self.vector[:decayed], self.vector[decayed:trained]]
        self.groups[0].grad, self.groups[1].grad = self.gradient[:decayed], self.gradient[decayed:]

    def clip_gradient(self, norm: float) -> None:
        self.gradient *= (norm / (torch.dot(self.gradient, self.gradient).sqrt() + 1e-6)).clamp(max=1)

    @contextmanager
    def swapped_for(self, other: Tensor) -> Iterator[None]:
        own = self.vector.clone()
        self.vector.copy_(other)
        try:
            yield
        finally:
            self.vector.copy_(own)
