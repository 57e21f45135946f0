"""Exports and imports versions."""

from typing import IO, Any

from fitserve.data.readers.body import Body
from fitserve.data.readers.json_cells import from_rows
from fitserve.data.tally import Tally
from fitserve.errors import UnreadableData
from fitserve.model.model import Model
from fitserve.model.version import Version
from fitserve.names import require_name
from fitserve.report.pages import report_page
from fitserve.service.cache import warm_up
from fitserve.service.context import Context
from fitserve.store.references import Key
from fitserve.store.tables import new_id
from fitserve.workload import claim

_COPIES = 3  # Of an imported model: as it is read, as arrays, and as it is written.


def export_version(context: Context, ref: str, with_encoders: bool) -> tuple[Key, IO[bytes]]:
    key, file = context.models.resolve(ref), context.scratch.file()
    context.models.export(key, file, with_encoders)
    return key, file


def import_version(context: Context, name: str, body: Body) -> Version:
    """It gets the name's next number, as a fit would."""
    require_name(name)

    def make_room(size: int) -> None:
        context.limits.require_bytes(size)
        claim("model", _COPIES * size)

    with body.open() as file:
        model, version = context.models.read_export(file, make_room)
    _require_working(context, model, version)
    version.promotion = None  # It was about an alias of another store.
    version.warnings = [notice for notice in version.warnings if notice.code != "schema_changed"]
    return context.models.publish(name, model, version, new_id("import"))


def _require_working(context: Context, model: Model, version: Version) -> None:
    """Checksums only show that an archive is as its maker left it, so try it out."""
    try:
        row: dict[str, Any] = {name: [[0]] if kind == "image" else None for name, kind in model.schema.inputs.items()}
        row |= dict.fromkeys(model.schema.roles, 1)
        warm_up(model)
        for member in model.members:
            member.predictor.require_small()
        _, prepared = model.prepare(from_rows([row], context.limits), Tally())
        shapes = {member.predictor.outputs(own).shape for member, own in zip(model.members, prepared, strict=True)}
        report_page(model, version)
        described = {each.name: each.type for each in version.inputs}, version.classes, version.task
        fits = shapes == {(1, len(model.target.classes)) if model.target.classes else (1,)}
    except Exception:
        fits = False
    if not fits or described != (model.schema.inputs, model.target.classes, model.target.task):
        raise UnreadableData("The parts of the archive do not make a working model; export it again.")
