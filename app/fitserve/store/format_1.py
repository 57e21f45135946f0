"""Upgrades a version of format 1 to format 2, in memory. The files stay as they are, and so do the predictions.

Format 1 kept filling and centring in its encoders. Here each becomes a step of the one member's preparation.
"""

import math
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np

from fitserve.data.arrays import Array

Json = dict[str, Any]

_PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}
_PHASES = {"sin": 0.0, "cos": math.pi / 2}
_NUMERIC = ("number", "ordinal", "date", "vector")
_ENCODER_FIELDS = {"number": ["decimal"], "ordinal": ["levels"], "date": ["order"], "category": ["levels", "blanks"]}
_COUNT_VARIANTS = ("multinomial", "complement", "bernoulli")  # They added the mean back to each number.
_ARCHITECTURE_FIELDS = {
    "mlp": ["hidden", "activation", "dropout", "residual", "members"],
    "cnn": ["architecture", "dropout", "augment"],
    "rnn": ["cell", "hidden", "embedding", "layers", "bidirectional", "dropout"],
    "seq2seq": ["architecture", "hidden", "layers", "heads", "dropout"],
}
_CONSTANT_SAMPLE_ROWS = 10_000  # Past this, the constant guess was scored on other rows than the model.
_VALIDATION_SOURCE = "Held-out rows that any choice of penalty, epoch or winner had seen, so the figures may flatter."


def upgrade_version(version: Json, model: Json) -> Json:
    roles = {model["schema"][role]: role for role in ("offset", "exposure")}
    return version | {
        "description": None,
        "tags": {},
        "inputs": [each | {"role": roles.get(each["name"], "feature")} for each in version["inputs"]],
        "fit": {"measured_rows": None, "resumed": False} | version["fit"] | {"held_out_rows": 0},
        "metrics": version["metrics"] | {"validation_source": version["metrics"]["validation"] and _VALIDATION_SOURCE},
        "members": None,
        "threshold": None,
        "promotion": None,
        "request": None,
        "data": None,
    }


def upgrade_model(model: Json, version: Json, arrays: dict[str, Array]) -> Json:
    """Adds to `arrays` those that format 2 has and format 1 lacked."""
    upgrade, target, plots = _Upgrade(model, arrays), dict(model["target"]), model["plots"]
    target["constant"] = target.pop("usual")
    member = {"kind": version["estimator"]["kind"], "weight": 1, "predictor": upgrade.predictor()}
    return {
        "schema": model["schema"] | {"encoders": list(map(upgrade.encoder, model["schema"]["encoders"]))},
        "profile": None,
        "target": target,
        "weight": model["weight"],
        "ignored": model["ignored"],
        "members": [member | {"preparation": upgrade.preparation()}],
        "plots": plots | {"constant": None} if plots and plots["rows"] > _CONSTANT_SAMPLE_ROWS else plots,
    } | dict.fromkeys(("blend", "noise", "influence", "cutoff", "costs"))


class _Term(NamedTuple):
    name: str
    column: str
    source: int
    mean: float
    period: float | None = None
    phase: float | None = None


class _Upgrade:
    def __init__(self, model: Json, arrays: dict[str, Array]) -> None:
        self._encoders, self._old, self._arrays = model["schema"]["encoders"], model["predictor"], arrays
        self._centred = self._old.get("variant") not in _COUNT_VARIANTS
        self._terms = self._number_terms()
        terms = self._old["linear"]["terms"] if "linear" in self._old else {"products": [], "factors": []}
        multiplied = [*terms["products"], *(factor["numbers"] for factor in terms["factors"])]
        self._factors = sorted(set(chain.from_iterable(multiplied)))

    def encoder(self, old: Json) -> Json:
        kind, common = old["type"], {"name": old["name"], "optional": old["optional"]}
        if kind == "vector":
            return common | {"type": kind, "length": len(self._arrays[old["means"]])}
        if kind in _ENCODER_FIELDS:
            return common | {"type": kind} | {field: old[field] for field in _ENCODER_FIELDS[kind]}
        is_sequence = kind == "steps" or old.get("split") == "spaces"
        return common | {
            "type": "cells",
            "holds": "image" if kind == "image" else "sequence" if is_sequence else "text",
        }

    def preparation(self) -> Json:
        def steps(*kinds: str) -> list[Json]:
            own = (each for each in self._encoders if each["type"] in kinds)
            tagged = (each | {"form": each["type"]} if len(kinds) > 1 else each for each in own)
            return [
                {field: value for field, value in each.items() if field not in ("type", "optional", "blanks")}
                for each in tagged
            ]

        runs = groupby(self._terms, lambda term: term.period is None)
        factors = [self._terms[index] for index in self._factors]
        return {
            "columns": [each["name"] for each in self._encoders],
            "steps": [self._step(list(run), self._centred) for _, run in runs],
            "factors": self._step(factors, centred=False) if factors else None,
            "categories": [self._category(source, each) for source, each in enumerate(steps("category"))],
            "texts": steps("text"),
            "sequences": steps("tokens", "steps"),
            "images": steps("image"),
        }

    def predictor(self) -> Json:
        old = dict(self._old)
        if (form := old["form"]) in _ARCHITECTURE_FIELDS:
            options = old.pop("options")
            old["architecture"] = {"kind": form} | {field: options[field] for field in _ARCHITECTURE_FIELDS[form]}
            return old | ({"beam": options["beam"]} if form == "seq2seq" else {"form": "network", "response": None})
        old["linear"] = self._linear_map(old["linear"])
        if form == "naive_bayes":
            old["flags"] = self._stored(np.arange(len(self._terms) * (old["variant"] == "bernoulli")))
            old["quadratic"] = old["quadratic"] and self._linear_map(old["quadratic"])
        if form == "discriminant":
            parts = [old.pop(field) for field in ("columns", "whitening", "centres")]
            old["whitening"] = parts[0] and old["linear"] | {
                "coefficients": self._whitening(*(self._arrays[name] for name in parts))
            }
        return old

    def _number_terms(self) -> list[_Term]:
        """Lists them in the order of format 1: the plain numbers, and then each derived column's."""
        plain, derived, source = list[_Term](), list[_Term](), 0
        for each in (each for each in self._encoders if each["type"] in _NUMERIC):
            name, kind = each["name"], each["type"]
            means = [each["mean"]] if kind == "number" else self._arrays[each["means"]].tolist()
            if kind == "vector":
                derived += [_Term(f"{name}[{index}]", name, source + index, mean) for index, mean in enumerate(means)]
            else:
                (plain if kind == "number" else derived).append(_Term(name, name, source, means[0]))
                waves = [(cycle, wave) for cycle in each.get("cycles", ()) for wave in _PHASES]
                for (cycle, wave), mean in zip(waves, means[1:], strict=True):
                    derived.append(_Term(f"{name}.{cycle}_{wave}", name, source, mean, _PERIODS[cycle], _PHASES[wave]))
            source += len(means) if kind == "vector" else 1
        return plain + derived

    def _step(self, terms: list[_Term], centred: bool) -> Json:
        names, columns, sources, means, periods, phases = map(list, zip(*terms, strict=True))
        step = {"shape": "value", "names": names, "columns": columns, "sources": self._stored(sources)}
        step |= {"means": self._stored(means), "centres": self._stored(np.array(means) * centred)}
        return (
            step
            if periods[0] is None
            else step | {"shape": "cycle", "periods": self._stored(periods), "phases": self._stored(phases)}
        )

    def _category(self, source: int, old: Json) -> Json:
        """A missing value is still taken for the commonest level."""
        count = len(old["levels"])
        lookup = np.array([*range(count), self._arrays[old["shares"]].argmax(), count], np.int32)
        return old | {"source": source, "lookup": self._stored(lookup)}

    def _linear_map(self, old: Json) -> Json:
        def renumbered(terms: list[int]) -> list[int]:
            return [self._factors.index(term) for term in terms]

        terms = dict(old["terms"])
        terms["centres"] = self._stored(self._arrays[terms.pop("means")] * self._centred)
        terms["products"] = list(map(renumbered, terms["products"]))
        terms["factors"] = [factor | {"numbers": renumbered(factor["numbers"])} for factor in terms["factors"]]
        return old | {"terms": terms}

    def _whitening(self, columns: Array, whitening: Array, centres: Array) -> str:
        """Lays qda's matrices out as one linear map. An unseen level stood at the training shares of the known ones."""
        terms, means = self._old["linear"]["terms"], self._arrays[self._old["means"]]
        table = np.zeros((len(means), centres.size))
        table[columns], table[0] = whitening.reshape(centres.size, -1).T, -centres.ravel()
        start = 1 + len(self._terms) + len(terms["products"])
        for factor in (each for each in terms["factors"] if len(each["parts"]) == 1):
            levels = slice(start, start + factor["sizes"][0] - 1)
            table[levels.stop], start = means[levels] @ self._old["priors"] @ table[levels], levels.stop + 1
        return self._stored(table)

    def _stored(self, values: Any) -> str:
        self._arrays[name := f"upgraded{len(self._arrays)}"] = np.asarray(values)
        return name
