"""Makes a new version take the requests that its name's aliases take today, where it can."""

from contextlib import suppress

from msgspec import structs

from fitserve.errors import CorruptStore, NotFound
from fitserve.notices import Notice
from fitserve.store.models import ModelStore
from fitserve.training.train import Trained
from fitserve.wording import listed


def as_successor(models: ModelStore, name: str, new: Trained) -> Trained:
    """A column stays optional though the new table has no gap in it. Only a picture has nothing to be filled with."""
    optional: set[str] = set()
    with suppress(NotFound, CorruptStore):
        for number in set(models.aliases(name).values()):
            optional |= {
                each.name for each in models.version(models.resolve(f"{name}@{number}")).inputs if each.optional
            }
    model, version, _ = new
    kept = [
        each
        for each in version.inputs
        if each.name in optional and not each.optional and each.role == "feature" and each.type != "image"
    ]
    if not (names := [each.name for each in kept]):
        return new
    for each in kept:
        each.optional = True
    detail = f"A request may still leave out {listed(names)}, as an alias of {name} allows. It then counts as missing."
    version.warnings.append(Notice("values_filled", detail))
    encoders = [structs.replace(each, optional=True) if each.name in names else each for each in model.schema.encoders]
    return new._replace(model=structs.replace(model, schema=structs.replace(model.schema, encoders=encoders)))
