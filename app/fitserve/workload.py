"""How long work shares its process with other work. Outside an API request, these calls do nothing."""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar


class Workload:
    def claim(self, purpose: str, size: float, may_wait: bool = True) -> None:
        """Asks for memory before it is used. Of the claims for one purpose, the largest counts."""

    def take_turn(self) -> None:
        """Lets other work have the cores for a while, and raises if this work is no longer wanted."""

    def require_wanted(self) -> None:
        """Raises if nobody waits for the result any more."""

    def resting(self) -> AbstractContextManager[None]:
        """Gives up the turn while waiting for another process."""
        return nullcontext()


CURRENT = ContextVar("workload", default=Workload())  # noqa: B039


def claim(purpose: str, size: float) -> None:
    CURRENT.get().claim(purpose, size)


def take_turn() -> None:
    CURRENT.get().take_turn()
