"""The geometry of a chart. The templates draw it as SVG, and escape every label."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

WIDTH, HEIGHT = 360, 270
LEFT, RIGHT, TOP, BOTTOM = 56, 346, 10, 228


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, label: str, values: Iterable[float | None], start: float, end: float) -> "Axis":
        known = [value for value in values if value is not None and math.isfinite(value)] or [0]
        low, high = min(known), max(known)
        margin = (high - low) * 0.03 or abs(high) * 0.1 or 1
        return cls(label, low - margin, high + margin, start, end)

    def place(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        rough = (self.high - self.low) / 5
        step = next(step for factor in (1, 2, 5, 10) if (step := factor * 10 ** math.floor(math.log10(rough))) >= rough)
        return [index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


@dataclass(frozen=True)
class Series:
    points: Sequence[Sequence[float]]
    style: str  # line, second, dots, band or guide.
    name: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    series: list[Series] = field(default_factory=list)


def chart(title: str, caption: str, x_label: str, y_label: str, *series: Series) -> Chart:
    points = [point for each in series for point in each.points]
    x, y = (
        Axis.around(x_label, (p[0] for p in points), LEFT, RIGHT),
        Axis.around(y_label, (p[1] for p in points), BOTTOM, TOP),
    )
    return Chart(title, caption, x, y, list(series))
