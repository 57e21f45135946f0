"""The figures at the foot of a convex model's summary."""

from msgspec import Struct


class Figures(Struct, frozen=True):
    deviance: float
    null_deviance: float | None
    aic: float | None
    dispersion: float | None
    df_residual: int | None
    t_tests: bool  # The dispersion was estimated.
