"""The command line. Heavy modules are imported by the command that needs them."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from fitserve.errors import DomainError
from fitserve.settings import Settings

app = typer.Typer(help="Post a table, get back a served, versioned model.", no_args_is_help=True, add_completion=False)

Models = Annotated[Path | None, typer.Option(help="The folder that holds all state.", show_default="./models")]
Device = Annotated[str | None, typer.Option(help="Where workers train: auto, cpu or cuda.", show_default="auto")]


@app.command()
def serve(
    host: Annotated[
        str | None, typer.Option(help="Beyond loopback needs FITSERVE_API_KEY.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[int | None, typer.Option(show_default="8000")] = None,
    models: Models = None,
    workers: Annotated[int | None, typer.Option(help="Training processes to keep running.", show_default="1")] = None,
    device: Device = None,
) -> None:
    """Run the API and its training workers. Each option is also a FITSERVE_* variable."""
    with _service(host=host, port=port, models=models, workers=workers, device=device) as settings:
        from fitserve.jobs.pool import WorkerPool

        with WorkerPool(settings):  # First, so that the workers start up while the API does.
            from fitserve.api import server

            server.serve(settings)


@app.command()
def worker(
    models: Models = None, device: Device = None, parent: Annotated[int | None, typer.Option(hidden=True)] = None
) -> None:
    """Run one training worker."""
    with _service(models=models, device=device) as settings:
        from fitserve.jobs.memory import tune_allocator

        os.nice(10)  # Predictions come before fits.
        tune_allocator()
        from fitserve.jobs.worker import Worker

        Worker(settings).run(parent)


@contextmanager
def _service(**flags: Any) -> Iterator[Settings]:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("dbos").setLevel(logging.WARNING)
    # numpy's BLAS threads would spin on the cores that torch's are using.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        yield Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise typer.BadParameter("; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors())) from None
    except (DomainError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
