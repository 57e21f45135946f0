"""What the client's calls return."""

import json
from dataclasses import dataclass, field
from typing import Any, TypedDict

import msgspec
from msgspec import Raw


class Version(TypedDict):
    name: str
    version: int
    created: str
    members: list[dict[str, Any]] | None
    task: str
    target: str
    classes: list[Any] | None
    positive: Any
    inputs: list[dict[str, Any]]
    estimator: dict[str, Any]
    fit: dict[str, Any]
    metrics: dict[str, Any]
    warnings: list[dict[str, Any]]
    leaderboard: list[dict[str, Any]] | None
    promotion: dict[str, Any] | None
    description: str | None
    tags: dict[str, str]
    request: dict[str, Any] | None
    data: dict[str, Any] | None


class Job(TypedDict):
    id: str
    status: str
    created: str
    progress: dict[str, Any] | None
    result: Any
    error: dict[str, Any] | None


class Scores(TypedDict):
    model: str
    version: int
    rows: int
    score: float | None
    metrics: dict[str, Any]
    warnings: list[dict[str, Any]]


class Dataset(TypedDict):
    id: str
    rows: int
    columns: list[dict[str, Any]]
    warnings: list[dict[str, Any]]
    sha256: str | None


@dataclass(frozen=True)
class Predictions:
    """`predictions` and `probabilities` are numpy arrays, and so are the `others` that options asked for."""

    model: str
    version: int
    warnings: list[dict[str, Any]]
    classes: list[Any] | None
    predictions: Any
    probabilities: Any
    others: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_json(cls, reply: dict[str, Any]) -> "Predictions":
        import numpy as np

        values, probabilities = reply["predictions"], reply.get("probabilities")
        predictions = np.fromiter(values, object) if values and isinstance(values[0], str | list) else np.array(values)
        shares = None if probabilities is None else np.array(probabilities)
        return cls(reply["model"], reply["version"], reply["warnings"], reply.get("classes"), predictions, shares)

    @classmethod
    def from_arrow(cls, content: bytes, headers: Any) -> "Predictions":
        import numpy as np
        import pyarrow as pa

        table = pa.ipc.open_stream(content).read_all()
        classes, start = json.loads(table.schema.metadata[b"classes"]), table.column_names.index("prediction") + 1
        columns = {name: values.to_numpy() for name, values in zip(table.column_names, table.columns, strict=True)}
        shares = [columns.pop(name) for name in table.column_names[start : start + len(classes or ())]]
        name, _, version = headers["fitserve-model"].partition("@")
        notices, predictions = warnings_in(content, "arrow", headers), columns.pop("prediction")
        return cls(name, int(version), notices, classes, predictions, np.array(shares).T if shares else None, columns)


def warnings_in(content: bytes, form: str, headers: Any) -> list[dict[str, Any]]:
    """Gives a predict reply's warnings. Where the header had no room for all, any body but CSV has them."""
    if form == "json":
        return msgspec.json.decode(msgspec.json.decode(content, type=dict[str, Raw])["warnings"])
    notices = json.loads(headers["fitserve-warnings"])
    if form == "csv" or not any(notice["code"] == "warnings_cut" for notice in notices):
        return notices
    import pyarrow as pa
    import pyarrow.parquet as pq

    if form == "parquet":
        return json.loads(pq.read_metadata(pa.BufferReader(content)).metadata[b"warnings"])
    *_, last = pa.ipc.open_stream(content).iter_batches_with_custom_metadata()
    return json.loads(last.custom_metadata[b"warnings"])


_MOST_IMPORTANT = 15


class Summary(dict[str, Any]):
    """The reply as a dict, which prints as R's summary does."""

    def __repr__(self) -> str:
        terms, test = self["terms"], self.get("test", "z")
        titles = {
            "estimate": "Estimate",
            "std_error": "Std. Error",
            "statistic": f"{test} value",
            "p_value": f"Pr(>|{test}|)",
        }
        titles |= {"mean": "Mean", "std": "Std. Dev."}
        titles = {key: title for key, title in titles.items() if any(term.get(key) is not None for term in terms)}
        rows = [["", *titles.values(), ""]]
        for term in terms:
            name = ("(Intercept)" if term["term"] == "intercept" else term["term"]) + (
                f" [{term['class']}]" if "class" in term else ""
            )
            rows.append([name, *(_figure(term.get(key), key) for key in titles), _stars(term["p_value"])])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [f"Model: {self['model']}@{self['version']}", ""]
        if terms:
            lines.append("Coefficients:")
            lines += [
                " ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:-1], widths[1:]), row[-1]]).rstrip()
                for row in rows
            ]
            lines += [f"... and {self['terms_total'] - len(terms):,} more"] if self["next"] else []
        if "p_value" in titles:
            lines += ["---", "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"]
        figures = {"dispersion": "Dispersion", "null_deviance": "Null deviance", "deviance": "Residual deviance"}
        figures |= {"df_residual": "Residual degrees of freedom", "aic": "AIC", "theta": "Theta"}
        figures |= {"parameters": "Weights", "best_epoch": "Best epoch", "trees": "Trees"}
        lines += ["", *(f"{title}: {self[key]:.7g}" for key, title in figures.items() if self.get(key) is not None)]
        lines += [
            f"{each['class']}: {', '.join(word['word'] for word in each['words'])}"
            for each in self.get("telling_words", ())
        ]
        if leading := self.get("importance", [])[:_MOST_IMPORTANT]:
            lines += ["", "Importance:", *(f"{each['importance']:6.1%}  {each['column']}" for each in leading)]
        return "\n".join(lines)


def _figure(value: float | None, key: str) -> str:
    if value is None:
        return "NA"
    return f"{value:.5g}" if key != "p_value" else "<2e-16" if value < 2e-16 else f"{value:.3g}"


def _stars(p_value: float | None) -> str:
    marks = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
    return next((mark for bound, mark in marks if p_value is not None and p_value < bound), "")
