"""Converts between the running code's classes and the records of the current format.

Today the two have the same fields, so one generic conversion serves. When a class changes, this is where it is mapped
to the record that it was. A class that no longer fits its record cannot be written, so no format changes by accident.
"""

import operator
from functools import reduce
from typing import Any

import msgspec
import numpy as np

from fitserve.data.arrays import Array
from fitserve.estimators.registry import ESTIMATORS
from fitserve.model.members import Member
from fitserve.model.model import Model
from fitserve.model.version import Version
from fitserve.store import format_4

_PREDICTORS: Any = reduce(operator.or_, {kind.predictor for kind in ESTIMATORS.values()})
# These say which predictors a member may have, which the model's own layer does not know.
_Member: Any = msgspec.defstruct("Member", [("predictor", _PREDICTORS)], bases=(Member,), frozen=True)
_Model: Any = msgspec.defstruct("Model", [("members", list[_Member])], bases=(Model,), frozen=True)


def model_record(model: Model) -> tuple[format_4.Model, dict[str, Array]]:
    """Gives the record, and the arrays that it names."""
    arrays: dict[str, Array] = {}

    def set_aside(value: Any) -> str:
        if not isinstance(value, np.ndarray):
            raise NotImplementedError(type(value))
        arrays[name := str(len(arrays))] = np.require(value, requirements="C")  # safetensors writes memory as it lies.
        return name

    return msgspec.convert(msgspec.to_builtins(model, enc_hook=set_aside), format_4.Model), arrays


def model_from(record: format_4.Model, arrays: dict[str, Array]) -> Model:
    return msgspec.convert(msgspec.to_builtins(record), _Model, dec_hook=lambda _, name: arrays[name])


def version_record(version: Version) -> format_4.Version:
    return msgspec.convert(msgspec.to_builtins(version), format_4.Version)


def version_from(record: format_4.Version) -> Version:
    return msgspec.convert(msgspec.to_builtins(record), Version)
