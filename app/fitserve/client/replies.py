"""What the client's calls return."""

import json
from dataclasses import dataclass, field
from typing import Any, TypedDict

import msgspec
from msgspec import Raw

from fitserve.client.printing import summary_lines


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
    min_probability: float | None
    encoders: list[dict[str, str]]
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


class Summary(dict[str, Any]):
    """The reply as a dict, which prints as R's summary does."""

    def __repr__(self) -> str:
        return "\n".join(summary_lines(self))
