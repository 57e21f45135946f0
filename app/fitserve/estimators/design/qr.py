"""The QR factorisation of a design, for where its Gram matrix would lose too many digits."""

import torch
from torch import Tensor

from fitserve.estimators.design.lanes import combined
from fitserve.estimators.design.matrix import Design


def triangle_of(design: Design, factors: Tensor | None = None, beside: Tensor | None = None) -> Tensor:
    """R of the weighted rows, with `beside` as a last column. Two triangles stacked have the R of all their rows."""
    roots = (design.weights if factors is None else design.weights * factors).sqrt()
    width = design.width + (beside is not None)

    def of_rows(rows: slice) -> Tensor:
        part = design.take(rows).dense()
        part = part if beside is None else torch.cat([part, beside[None, rows]])
        return stacked_triangle((part * roots[rows]).T)

    triangle = combined(of_rows, design.chunks(at_least=8 * width), stacked_triangle)
    return torch.nn.functional.pad(triangle, (0, 0, 0, width - len(triangle)))


def stacked_triangle(*parts: Tensor) -> Tensor:
    return torch.linalg.qr(parts[0] if len(parts) == 1 else torch.cat(parts), mode="r").R
