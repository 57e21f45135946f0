"""The command line. Heavy modules are imported by the command that needs them."""

import typer

from fitserve.cli import managing, modelling, running

app = typer.Typer(
    help="Post a table, get back a served, versioned model.",
    epilog="Exit codes: 1 refused or failed, 2 wrong usage, 3 no server answers, 4 not found, 5 not promoted.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (running.commands, modelling.commands, managing.commands):
    app.add_typer(commands)
