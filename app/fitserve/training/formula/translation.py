"""Turns a formula into the fields that say the same, and joins them to the rest of a request."""

from typing import Any

from fitserve.estimators.registry import ESTIMATORS
from fitserve.training.formula.expansion import Expansion
from fitserve.training.formula.syntax import parsed
from fitserve.training.formula.variables import Variable, variable_of
from fitserve.wording import quoted

MAX_FORMULA_CHARACTERS = 20_000


def with_formula(fields: dict[str, Any]) -> dict[str, Any]:
    """A field may repeat what the formula says, so that a version's request can be sent again. It may not differ."""
    if len(fields["formula"]) > MAX_FORMULA_CHARACTERS:
        raise ValueError(f"a formula may have {MAX_FORMULA_CHARACTERS:,} characters; a dot stands for every column")
    try:
        left, right = parsed(fields["formula"])
        target, expansion = variable_of(left), Expansion(right)
    except RecursionError:
        raise ValueError("the formula is nested too deeply") from None
    if target != Variable(target.column):
        raise ValueError("the target must be a plain column; for a log scale, use a glm with the log link")
    found = {"target": target.column} | _right_side(expansion)
    if not expansion.has_intercept:
        found["estimator"] = {"intercept": False}
        _require_intercept_option(fields.get("estimator", "auto"))
    return _joined(found, fields, "")


def _right_side(expansion: Expansion) -> dict[str, Any]:
    terms, places = expansion.terms, {each: place for place, each in enumerate(expansion.variables)}
    if expansion.has_dot:  # It brings the plain columns that an interaction needs.
        plain = (each for term in terms for each in term if each == Variable(each.column))
        terms = terms | {frozenset([each]): None for each in plain if each not in expansion.removed}
    ordered = [sorted(term, key=places.__getitem__) for term in sorted(terms, key=len)]
    crossed = [term for term in ordered if len(term) > 1]
    for term in crossed:
        name = ":".join(each.column for each in term)
        if any(each.role for each in term):
            raise ValueError(f"an offset cannot be in an interaction, as in {quoted(name)}")
        for lacking in (rest for each in term if (rest := frozenset(term) - {each}) not in terms):
            part = ":".join(each.column for each in term if each in lacking)
            raise ValueError(f"the interaction {quoted(name)} needs the term {quoted(part)} too; write * in place of :")
    features: dict[str, Variable] = {}
    fields: dict[str, Any] = {"interactions": [[each.column for each in term] for term in crossed]}
    for (variable,) in ordered[: len(ordered) - len(crossed)]:
        if variable.role is None and features.setdefault(variable.column, variable) != variable:
            raise ValueError(f"{quoted(variable.column)} appears in two forms, and a column can have one; try ns()")
        if variable.role is not None and fields.setdefault(variable.role, variable.column) != variable.column:
            raise ValueError("a formula may have one offset(x) and one offset(log(x))")
    fields["features"] = None if expansion.has_dot else list(features)
    if expansion.has_dot and (left_out := [each.column for each in expansion.removed if each.column not in features]):
        fields["exclude"] = left_out
    return fields | {"types": {name: each.options for name, each in features.items() if each.options}}


def _require_intercept_option(estimator: Any) -> None:
    kind = estimator.get("kind", "auto") if isinstance(estimator, dict) else estimator
    if isinstance(kind, str) and kind in ESTIMATORS and "intercept" not in ESTIMATORS[kind].model_fields:
        raise ValueError(f"the formula drops the intercept, which {kind} cannot do; name a kind such as linear")


def _joined(of_formula: Any, given: Any, path: str) -> Any:
    if isinstance(of_formula, dict) and isinstance(given, str):  # A type or a kind may be given by its name alone.
        given = {"kind" if path == "estimator" else "type": given}
    if isinstance(of_formula, dict) and isinstance(given, dict):
        return given | {
            key: _joined(value, given[key], f"{path}.{key}".lstrip(".")) if given.get(key) is not None else value
            for key, value in of_formula.items()
        }
    if of_formula != given:
        raise ValueError(f"the formula already says what {quoted(path)} is; leave one of the two out")
    return given
