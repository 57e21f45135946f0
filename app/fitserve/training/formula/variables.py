"""Reads one variable of a formula: a column, inside any calls that give it a type, a shape or a role."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from lark import Token, Tree

from fitserve.training.formula.syntax import Node
from fitserve.wording import quoted

Arguments = dict[str, Node]

_SPLINE_ADVICE = "for a curve, use ns(x, 4)"
_ADVICE = dict.fromkeys(("I", "poly", "bs", "s"), _SPLINE_ADVICE) | {
    "C": "use factor(x)",
    "cbind": "give the share of successes as the target, and the trials as the weight",
}


@dataclass(frozen=True)
class Variable:
    column: str
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # Those of its column type.
    role: str | None = None  # The field of the request that names it, if it is no feature.

    def given(self, function: str, within: set[str], **options: Any) -> "Variable":
        """Adds a function's options. `within` has those that the calls inside it may have set."""
        if (
            self.role
            or self.options.keys() - within - {"type"}
            or self.options.get("type") not in (None, options["type"])
        ):
            order = "pmin and pmax go inside log, log1p or sqrt, and those inside ns or cut"
            raise ValueError(f"{function}() cannot hold the call that it has around {quoted(self.column)}: {order}")
        return replace(self, options=self.options | options)


def variable_of(node: Node) -> Variable:
    if isinstance(node, Token) and node.type in ("NAME", "QUOTED_NAME") and node != ".":
        return Variable(node.strip("`"))
    if (function := function_of(node)) is None:
        raise ValueError(f"a column is needed in place of {quoted(_first_symbol(node))}; a formula does no arithmetic")
    if function not in _FUNCTIONS:
        advice = _ADVICE.get(function, f"there is {', '.join(_FUNCTIONS)}")
        raise ValueError(f"the function {quoted(function)} is not supported; {advice}")
    names, read = _FUNCTIONS[function]
    if "x" not in (arguments := _arguments(node, function, names)):
        raise ValueError(f"{function}() needs a column")
    return read(variable_of(arguments.pop("x")), arguments)


def function_of(node: Node) -> str | None:
    """Names the function that a call is of, without its package."""
    return str(node.children[1]) if isinstance(node, Tree) and node.data == "call" else None


def number_of(node: Node) -> float:
    if isinstance(node, Tree) and node.data == "signed":
        return number_of(node.children[1]) * (-1 if node.children[0] == "-" else 1)
    if node == "Inf" or (isinstance(node, Token) and node.type == "NUMBER"):
        return int(number) if (number := float(str(node))).is_integer() else number
    raise ValueError(f"a plain number is needed in place of {quoted(function_of(node) or _first_symbol(node))}")


def _first_symbol(node: Node) -> str:
    """Gives the token itself, or the operator of an operation."""
    if isinstance(node, Token):
        return str(node)
    return str(node.children[0 if node.data == "signed" else 1])


def _arguments(call: Any, function: str, names: list[str]) -> Arguments:
    """Matches arguments by name, and then by position, as R does."""
    given = [argument.children for argument in call.children[2:]]
    named = {str(name): value for name, value in given if name is not None}
    if unknown := [name for name in named if name not in names]:
        raise ValueError(f"the argument {quoted(unknown[0])} of {function}() is not supported")
    found = named | dict(
        zip(
            (name for name in names if name not in named),
            (value for name, value in given if name is None),
            strict=False,
        )
    )
    if len(found) < len(given):
        raise ValueError(f"{function}() takes only {', '.join(names)}, each once")
    return found


def _numbers(node: Any) -> list[float]:
    parts = [argument.children[1] for argument in node.children[2:]] if function_of(node) == "c" else [node]
    return sorted(map(number_of, parts))


def _clipped(function: str, end: int, inner: Variable, arguments: Arguments) -> Variable:
    clip = list(inner.options.get("clip", [None, None]))
    if "bound" not in arguments or clip[end] is not None:
        raise ValueError(f"{function}() takes a column and one number, once")
    clip[end] = number_of(arguments["bound"])
    return inner.given(function, {"clip"}, type="number", clip=clip)


def _transformed(function: str, inner: Variable, arguments: Arguments) -> Variable:
    return inner.given(function, {"clip"}, type="number", transform=function)


def _spline(inner: Variable, arguments: Arguments) -> Variable:
    spline = {"knots": _numbers(arguments["knots"])} if "knots" in arguments else number_of(arguments.get("df", _ONE))
    return inner.given("ns", {"clip", "transform"}, type="number", spline=spline)


def _binned(inner: Variable, arguments: Arguments) -> Variable:
    breaks = _numbers(arguments["breaks"]) if "breaks" in arguments else []
    if arguments.get("right") not in ("FALSE", "F") or len(breaks) < 3:
        raise ValueError("cut() needs its breaks, and bins closed on the left: cut(x, c(-Inf, 25, Inf), right = FALSE)")
    # The first and last bins are open, so that every value has one.
    return inner.given("cut", {"clip", "transform"}, type="number", bins=breaks[1:-1])


def _factor(inner: Variable, arguments: Arguments) -> Variable:
    return inner.given("factor", set(), type="category")


def _with_reference(inner: Variable, arguments: Arguments) -> Variable:
    if not isinstance(level := arguments.get("ref"), Token) or level.type != "STRING":
        raise ValueError('relevel() needs its level in quotes, as in relevel(x, ref = "north")')
    return inner.given("relevel", set(), type="category", reference=level[1:-1])


def _offset(inner: Variable, arguments: Arguments) -> Variable:
    if inner.role or inner.options not in ({}, {"type": "number", "transform": "log"}):
        raise ValueError("offset() takes a column, or the log of one")
    return Variable(inner.column, role="exposure" if inner.options else "offset")


_ONE = Token("NUMBER", "1")
# Each function's arguments, in R's order, and what it makes of the variable inside it.
_FUNCTIONS: dict[str, tuple[list[str], Callable[[Variable, Arguments], Variable]]] = {
    **{name: (["x"], partial(_transformed, name)) for name in ("log", "log1p", "sqrt")},
    **{name: (["x", "bound"], partial(_clipped, name, end)) for end, name in enumerate(("pmax", "pmin"))},
    "ns": (["x", "df", "knots"], _spline),
    "cut": (["x", "breaks", "right"], _binned),
    "factor": (["x"], _factor),
    "as.factor": (["x"], _factor),
    "relevel": (["x", "ref"], _with_reference),
    "offset": (["x"], _offset),
}
