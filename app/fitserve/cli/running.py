"""Commands that run the service."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from fitserve.settings import Settings

commands = typer.Typer()

Models = Annotated[Path | None, typer.Option(help="The folder that holds all state.", show_default="./models")]
Device = Annotated[str | None, typer.Option(help="Where workers train: auto, cpu or cuda.", show_default="auto")]


@commands.command()
def serve(
    host: Annotated[
        str | None, typer.Option(help="Beyond loopback needs FITSERVE_API_KEY.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[int | None, typer.Option(show_default="8000")] = None,
    models: Models = None,
    workers: Annotated[int | None, typer.Option(help="Training processes to keep running.", show_default="1")] = None,
    device: Device = None,
) -> None:
    """Run the API and its workers. Each option is also a FITSERVE_* variable."""
    with _service(host=host, port=port, models=models, workers=workers, device=device) as settings:
        from fitserve.jobs.pool import WorkerPool

        with (
            WorkerPool(settings),
            suppress(KeyboardInterrupt),
        ):  # First, so that the workers start up while the API does.
            from fitserve.api import server

            server.serve(settings)


@commands.command()
def worker(
    models: Models = None,
    device: Device = None,
    parent: Annotated[int | None, typer.Option(hidden=True)] = None,
    name: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run one training worker."""
    with _service(models=models, device=device) as settings:
        from fitserve.jobs.forking import start_fork_server

        start_fork_server()
        from fitserve.jobs.worker import Worker

        Worker(settings, name).run(parent)


@commands.command()
def fetch(names: Annotated[list[str] | None, typer.Argument(show_default="all that are allowed")] = None) -> None:
    """Download pretrained encoders ahead of time, into Hugging Face's cache (HF_HOME), and check them."""
    with _service() as settings:
        from fitserve.pretrained.catalogue import Catalogue

        catalogue = Catalogue(settings.encoder_sources)
        for name in [*map(catalogue.name_for, names or catalogue.sources)]:
            catalogue.open(name)
            typer.echo(f"{name}: {catalogue.fetch(name)}")


@commands.command("secrets")
def make_secrets(folder: Path) -> None:
    """Make an API key and a database password, once."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in (folder / "api_key", folder / "queue_password"):
        if not path.exists() or not path.stat().st_size:
            path.touch(0o600)
            path.write_text(secrets.token_urlsafe(32))
    typer.echo(
        f"The API key is in {folder / 'api_key'}. Read it with: docker compose exec api cat {folder / 'api_key'}"
    )


@contextmanager
def _service(**flags: Any) -> Iterator["Settings"]:
    from pydantic import ValidationError

    from fitserve.errors import DomainError
    from fitserve.logs import set_up_logs
    from fitserve.settings import Settings

    set_up_logs()
    # numpy's BLAS threads would spin on the cores that torch's are using.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        yield Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise typer.BadParameter(
            "; ".join(": ".join([*map(str, each["loc"]), each["msg"]]) for each in error.errors())
        ) from None
    except (DomainError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
