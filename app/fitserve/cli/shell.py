"""What the client's commands share: options, errors, and output."""

import json
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from fitserve.client import Client

Url = Annotated[
    str | None, typer.Option(help="Or FITSERVE_URL. The key is FITSERVE_API_KEY.", show_default="http://127.0.0.1:8000")
]
Json = Annotated[bool, typer.Option("--json", help="Print the reply as JSON.")]
Ref = Annotated[str, typer.Argument(metavar="MODEL", help="name, name@3 or name@alias.")]
Data = Annotated[str, typer.Argument(metavar="FILE", help="A table in any format; - is standard input.")]
Options = Annotated[
    list[str] | None, typer.Option("--set", "-s", metavar="NAME=VALUE", help="Any other option, such as l2=auto.")
]

NOT_PROMOTED = 5
_EXIT_CODES = {"unreachable": 3, "not_found": 4}


@contextmanager
def connected(url: str | None) -> Iterator["Client"]:
    from fitserve.client import Client, FitserveError, FitserveWarning

    with warnings.catch_warnings(), Client(url, retries=2) as client:
        warnings.simplefilter("always", FitserveWarning)
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}", err=True)
        try:
            yield client
        except FitserveError as error:
            say(f"Error: {error}", err=True)
            raise typer.Exit(_EXIT_CODES.get(error.code, 1)) from None
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise typer.BadParameter(f"{error.filename}: {error.strerror}") from None


def data_of(file: str) -> str | bytes:
    return sys.stdin.buffer.read() if file == "-" else file


def options_of(pairs: list[str] | None, **named: Any) -> dict[str, Any]:
    if any("=" not in pair for pair in pairs or ()):
        raise typer.BadParameter("--set takes NAME=VALUE.")
    return {name: value for name, value in named.items() if value is not None} | dict(
        pair.split("=", 1) for pair in pairs or ()
    )


def say(text: str, err: bool = False) -> None:
    """Names come from users' files, so nothing in them may steer the terminal."""
    typer.echo(_inert(text), err=err)


def print_json(value: Any) -> None:
    typer.echo(json.dumps(value))


def print_table(titles: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(*map(_inert, titles), box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(
            *(_inert("" if cell is None else f"{cell:.4g}" if isinstance(cell, float) else str(cell)) for cell in row)
        )
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000).print(table)


def print_metrics(sets: dict[str, dict[str, Any] | None]) -> None:
    present = {title: metrics for title, metrics in sets.items() if metrics}
    names = [name for name, value in next(iter(present.values())).items() if isinstance(value, int | float)]
    print_table(["metric", *present], ([name, *(metrics.get(name) for metrics in present.values())] for name in names))


def _inert(text: str) -> str:
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)
