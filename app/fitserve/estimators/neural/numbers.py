"""Number columns as a network's inputs."""

import torch
from torch import Tensor, nn

_CURVES = 8
_RAMPS = 48
_FINE = 0.04  # How freely a single knot may stand out from its neighbours.


class Numbers(nn.Module):
    """Each number as itself, softly clipped, and as a few learned piecewise-linear curves through its quantiles.

    A curve is a sum of ramps, so neighbouring values share what they learn, plus a small term for each knot.
    """

    knots: Tensor
    ramps: Tensor

    def __init__(self, columns: int, bins: int) -> None:
        super().__init__()
        self.bins, self.width = bins, columns * (1 + _CURVES * bool(bins))
        ramps = min(bins // 2, _RAMPS)
        self.register_buffer("knots", torch.zeros(columns, bins + 1))
        self.register_buffer("ramps", torch.zeros(columns, bins + 1, ramps))
        self.fine = nn.Parameter(torch.zeros(columns, bins + 1, _CURVES))
        self.coarse = nn.Parameter(torch.randn(columns, ramps, _CURVES) * 0.3)

    def learn(self, numbers: Tensor) -> None:
        if not self.bins:
            return
        steps, ramps = (torch.arange(size, device=numbers.device) for size in self.ramps.shape[1:])
        for row, values in enumerate(numbers[:: max(len(numbers) // 50_000, 1)].sort(0).values.T):
            knots = values.unique()
            if len(knots) > self.bins:
                # Half are quantiles of the distinct values, or a column of mostly zeros would get few.
                spaced = [each[torch.linspace(0, len(each) - 1, self.bins // 2).long()] for each in (values, knots)]
                knots = torch.cat(spaced).unique()
            self.knots[row] = knots[-1] + (steps - len(knots) + 1) * 1e6  # Spare knots lie out of reach.
            self.knots[row, : len(knots)] = knots
            places = steps * len(ramps) / max(len(knots) - 1, 1)
            self.ramps[row] = (places[:, None] - ramps).clamp(0, 1) - 0.5

    def forward(self, numbers: Tensor) -> Tensor:
        clipped = numbers * torch.rsqrt(1 + numbers.square() / 25)
        if not self.bins:
            return clipped
        by_column = numbers.T.contiguous()
        right = torch.searchsorted(self.knots, by_column).clamp_(1, self.bins)
        low, high = self.knots.gather(1, right - 1), self.knots.gather(1, right)
        share = ((by_column - low) / (high - low)).clamp_(0, 1)
        table = torch.baddbmm(self.fine, self.ramps, self.coarse, beta=_FINE, alpha=0.6).float()
        index = right[:, :, None].expand(-1, -1, _CURVES)
        curves = torch.lerp(table.gather(1, index - 1), table.gather(1, index), share[:, :, None])
        return torch.cat([clipped, curves.transpose(0, 1).flatten(1)], 1)
