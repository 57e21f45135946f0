"""Gives a fit's text and image columns their embeddings: once, for every fold, candidate and member."""

from dataclasses import replace

import regex

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.learning import Encoded
from fitserve.data.table import Column
from fitserve.errors import InvalidRequest
from fitserve.estimators.run import Run
from fitserve.pretrained.encoder import Encoder, Pin
from fitserve.training.spec import FitSpec
from fitserve.wording import quoted

ENGLISH, MULTILINGUAL, IMAGE = "english", "multilingual", "image"  # The defaults, as the setting names them.
_SAMPLE_TEXTS, _SAMPLE_CHARACTERS = 2000, 500
_MAX_FOREIGN_LETTERS = 0.005  # German, French and Spanish have several times this share of letters outside ASCII.


class Embeddings:
    def __init__(self, spec: FitSpec, run: Run) -> None:
        self._spec, self._run = spec, run
        self._encoders: dict[str, Encoder] = {}
        self.pins: dict[str, Pin] = {}
        self._vectors: dict[str, Array] = {}

    def is_wanted(self, name: str) -> bool:
        return bool(self._spec.pretrained) or self._named(name) is not None

    def added_to(self, encoded: Encoded) -> Features:
        cells = [each for each in encoded.schema.cells if each.holds != "sequence" and self.is_wanted(each.name)]
        for each in cells:
            if each.name not in self._vectors:
                self._embed(encoded.features.cells[each.name].column, each.holds)
        return replace(encoded.features, embeddings={each.name: self._vectors[each.name] for each in cells})

    def _named(self, column: str) -> str | None:
        return given.encoder if (given := self._spec.types.get(column)) else None

    def _embed(self, column: Column, holds: str) -> None:
        run = self._run
        name = run.encoders.name_for(self._named(column.name) or self._default(column, holds))
        if name not in self._encoders:
            run.progress({"stage": "encoder", "encoder": name})
            self._encoders[name] = run.encoders.open(name)
        if (encoder := self._encoders[name]).recipe.type_name != holds:
            detail = f"The encoder {name} is for {encoder.recipe.type_name}, and {quoted(column.name)} has the type"
            raise InvalidRequest(f"{detail} {holds}.", column.name)

        def progress(done: int, rows: int) -> None:
            run.progress({"stage": "embedding", "column": column.name, "row": done, "rows": rows})

        self._vectors[column.name] = encoder.embed(column, run.device, progress)
        self.pins[column.name] = Pin(column.name, name, encoder.checksum).holding(encoder)

    def _default(self, column: Column, holds: str) -> str:
        """Where the operator allows only one of the two for text, that one serves."""
        if holds == "image":
            return IMAGE
        cells = column.as_text().cells
        sample = cells[:: max(len(cells) // _SAMPLE_TEXTS, 1)].drop_null().to_pylist()
        letters = regex.sub(r"\P{L}", "", "".join(str(each)[:_SAMPLE_CHARACTERS] for each in sample))
        is_english = len(letters.encode("ascii", "ignore")) >= (1 - _MAX_FOREIGN_LETTERS) * len(letters)
        order = (ENGLISH, MULTILINGUAL) if is_english else (MULTILINGUAL, ENGLISH)
        return next((name for name in order if name in self._run.encoders.sources), order[0])
