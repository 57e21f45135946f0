"""Commands that look after what is stored."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fitserve.cli.shell import Json, Ref, Url, connected, print_json, print_table, say

commands = typer.Typer()


@commands.command()
def models(
    name: Annotated[str | None, typer.Argument(help="List this model's versions.")] = None,
    url: Url = None,
    json: Json = False,
) -> None:
    """List the models, or the versions of one."""
    with connected(url) as client:
        found = client.models() if name is None else client.versions(name)
    if json:
        return print_json(found)
    rows = (
        [f"{each['name']}@{each['version']}", each["estimator"]["kind"], each["target"], _score(each), each["created"]]
        for each in found
    )
    return print_table(["model", "kind", "target", "score", "created"], rows)


@commands.command()
def alias(
    name: str,
    alias: Annotated[str | None, typer.Argument()] = None,
    version: Annotated[int | None, typer.Argument()] = None,
    force: Annotated[bool, typer.Option("--force", help="Even if today's requests would be refused.")] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the alias.")] = False,
    url: Url = None,
    json: Json = False,
) -> None:
    """Point an alias at a version, and list a model's aliases."""
    if delete and (alias is None or version is not None):
        raise typer.BadParameter("--delete takes a model and an alias.")
    with connected(url) as client:
        if alias is not None and delete:
            client.delete_alias(name, alias)
        elif alias is not None and version is not None:
            client.set_alias(name, alias, version, force)
        found = client.aliases(name)
    return print_json(found) if json else print_table(["alias", "version"], found.items())


@commands.command()
def delete(
    ref: Annotated[str, typer.Argument(metavar="MODEL", help="name@3, or name for every version.")], url: Url = None
) -> None:
    """Delete a version, or a whole model."""
    with connected(url) as client:
        client.delete(ref)


@commands.command()
def repair(name: str, url: Url = None) -> None:
    """Rebuild a model's damaged or lost index."""
    with connected(url) as client:
        found = client.repair(name)
        lost = "" if client.aliases(name) else " It has no aliases; set any that it had again."
    say(f"{name} has the versions {', '.join(str(each['version']) for each in found)}.{lost}")


@commands.command()
def jobs(limit: int = 20, url: Url = None, json: Json = False) -> None:
    """List the latest jobs."""
    with connected(url) as client:
        found = client.jobs(limit)
    if json:
        return print_json(found)
    rows = (
        [job["id"], job["status"], job["created"], job["error"]["detail"] if job["error"] else job["progress"]]
        for job in found
    )
    return print_table(["job", "status", "created", "detail"], rows)


@commands.command()
def cancel(
    job: Annotated[str, typer.Argument(help="An id, or a model's name for its newest job.")],
    url: Url = None,
    json: Json = False,
) -> None:
    """Cancel a job."""
    with connected(url) as client:
        found = client.cancel(job)
    return print_json(found) if json else say(f"{found['id']}: {found['status']}")


@commands.command("export")
def export_model(ref: Ref, file: Path, encoders: bool = True, url: Url = None) -> None:
    """Save a version as one zip file, with any pretrained encoders that it needs."""
    with connected(url) as client:
        client.export_model(ref, file, encoders)


@commands.command("import")
def import_model(name: str, file: Path, url: Url = None, json: Json = False) -> None:
    """Store an exported file as a model's next version."""
    with connected(url) as client:
        version = client.import_model(name, file)
    return print_json(version) if json else say(f"Imported {name}@{version['version']}.")


def _score(version: Any) -> str:
    held_out = version["metrics"]["validation"]
    name, value = next(iter((held_out or version["metrics"]["train"]).items()))
    return "" if value is None else f"{name} {value:.4g} ({'held-out' if held_out else 'training'})"
