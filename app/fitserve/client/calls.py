"""Each call of the client, as a flow."""

import os
import uuid
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from fitserve.client.exchange import Exchange, FitserveError, Flow, warn_of
from fitserve.client.payloads import ARROW, JSON, Payload, json_payload, payload_of
from fitserve.client.replies import Dataset, Job, Predictions, Scores, Summary, Version, warnings_in

FilePath = str | os.PathLike[str]

_ACCEPT = {"csv": "text/csv", "parquet": "application/vnd.apache.parquet", "arrow": ARROW, "json": JSON}
_POLL_SECONDS = 1


def fit(via: Exchange, /, name: str, data: Any, y: Any = None, **options: Any) -> Flow[Version]:
    """Fits a new version and waits for it. `options` are the fit's fields and the estimator's: target, kind, l2..."""
    return (yield from _result(via, (yield from start_fit(via, name, data, y, **options))))


def start_fit(via: Exchange, /, name: str, data: Any, y: Any = None, **options: Any) -> Flow[Job]:
    """Like fit, but gives the job within a second. Pass its id to wait, job or cancel."""
    return (yield from _start(via, _model(name, "fit"), data, y, options))


def evaluate(
    via: Exchange, /, data: Any, y: Any = None, method: str = "cross_validation", **options: Any
) -> Flow[dict[str, Any]]:
    """Runs an evaluation and waits for it. It takes the options of fit, and the method's."""
    return (yield from _result(via, (yield from _start(via, "/v1/evaluations", data, y, options | {"method": method}))))


def predict(via: Exchange, /, ref: str, data: Any, **options: Any) -> Flow[Predictions]:
    """`options` are threshold, min_probability, top_k, entropy, interval, level and keep."""
    payload = payload_of(data)
    few = payload.media_type == JSON and not options and not (isinstance(data, dict) and "id" in data)
    response = yield from via.call("POST", _model(ref, "predict"), payload, options, {"Accept": JSON if few else ARROW})
    found = (
        Predictions.from_json(response.json()) if few else Predictions.from_arrow(response.content, response.headers)
    )
    warn_of(found.warnings)
    return found


def predict_file(
    via: Exchange, /, ref: str, data: Any, form: Literal["csv", "parquet", "arrow", "json"] = "csv", **options: Any
) -> Flow[bytes]:
    """The answers as the content of a file."""
    response = yield from via.call("POST", _model(ref, "predict"), payload_of(data), options, {"Accept": _ACCEPT[form]})
    warn_of(warnings_in(response.content, form, response.headers))
    return response.content


def score(via: Exchange, /, ref: str, data: Any, y: Any = None, **options: Any) -> Flow[Scores]:
    """The options are threshold and min_probability."""
    return _warned((yield from via.call("POST", _model(ref, "score"), payload_of(data, y), options)).json())


def explain(via: Exchange, /, ref: str, data: Any, label: Any = None) -> Flow[list[dict[str, Any]]]:
    response = yield from via.call("POST", _model(ref, "explain"), payload_of(data), {"class": label})
    return _warned(response.json())["explanations"]


def summary(via: Exchange, /, ref: str, limit: int = 200) -> Flow[Summary]:
    """With the first `limit` terms."""
    return Summary((yield from via.call("GET", _model(ref, "summary"), None, {"limit": limit})).json())


def relativities(via: Exchange, /, ref: str) -> Flow[str]:
    """A linear model's tables of relativities, whole, as CSV."""
    return (yield from via.call("GET", _model(ref, "relativities"))).text


def report(via: Exchange, /, ref: str) -> Flow[str]:
    """The HTML page."""
    return (yield from via.call("GET", _model(ref, "report"))).text


def model(via: Exchange, /, ref: str) -> Flow[Version]:
    return (yield from via.call("GET", _model(ref))).json()


def models(via: Exchange) -> Flow[list[Version]]:
    """The version that each name serves."""
    return (yield from _all(via, "/v1/models"))


def versions(via: Exchange, /, name: str) -> Flow[list[Version]]:
    return (yield from _all(via, _model(name, "versions")))


def delete(via: Exchange, /, ref: str) -> Flow[None]:
    """`name@3` deletes that version, and a bare name all of them."""
    yield from via.call("DELETE", _model(ref), repeatable=False)


def repair(via: Exchange, /, name: str) -> Flow[list[Version]]:
    """Rebuilds a damaged or lost index, and gives the versions. Aliases must then be set again."""
    return (yield from via.call("POST", _model(name, "repair"))).json()["items"]


def aliases(via: Exchange, /, name: str) -> Flow[dict[str, int]]:
    return {each["alias"]: each["version"] for each in (yield from _all(via, _model(name, "aliases")))}


def set_alias(via: Exchange, /, name: str, alias: str, version: int, force: bool = False) -> Flow[None]:
    yield from via.call("PUT", _model(name, "aliases", alias), json_payload({"version": version, "force": force}))


def delete_alias(via: Exchange, /, name: str, alias: str) -> Flow[None]:
    yield from via.call("DELETE", _model(name, "aliases", alias), repeatable=False)


def upload(via: Exchange, /, data: Any, y: Any = None, **options: Any) -> Flow[Dataset]:
    """Stores a table. Pass what this returns wherever data is taken."""
    return _warned((yield from via.call("POST", "/v1/datasets", payload_of(data, y), options, repeatable=False)).json())


def delete_dataset(via: Exchange, /, dataset_id: str) -> Flow[None]:
    yield from via.call("DELETE", f"/v1/datasets/{_segment(dataset_id)}", repeatable=False)


def jobs(via: Exchange, /, limit: int = 20) -> Flow[list[Job]]:
    """Newest first."""
    return (yield from via.call("GET", "/v1/jobs", None, {"limit": limit})).json()["items"]


def job(via: Exchange, /, job_id: str, wait: float = 0) -> Flow[Job]:
    return (yield from via.call("GET", f"/v1/jobs/{_segment(job_id)}", None, {"wait": wait})).json()


def wait(via: Exchange, /, job_id: str) -> Flow[Any]:
    """The job's result, once it has one."""
    return (yield from _result(via, (yield from job(via, job_id))))


def cancel(via: Exchange, /, job_id: str) -> Flow[Job]:
    return (yield from via.call("POST", f"/v1/jobs/{_segment(job_id)}/cancel")).json()


def export_model(via: Exchange, /, ref: str, path: FilePath, encoders: bool = True) -> Flow[None]:
    Path(path).write_bytes((yield from via.call("GET", _model(ref, "export"), None, {"encoders": encoders})).content)


def import_model(via: Exchange, /, name: str, path: FilePath) -> Flow[Version]:
    return (
        yield from via.call("POST", _model(name, "import"), Payload(Path(path), "application/zip"), repeatable=False)
    ).json()


def _start(via: Exchange, path: str, data: Any, y: Any, options: dict[str, Any]) -> Flow[Job]:
    """The idempotency key makes a retry give the same job."""
    key = {"Idempotency-Key": options.pop("idempotency_key", None) or uuid.uuid4().hex}
    fields = options if y is None else options | {"target": "y"}
    return (yield from via.call("POST", f"{path}?wait={_POLL_SECONDS}", payload_of(data, y), fields, key)).json()


def _result(via: Exchange, state: Job) -> Flow[Any]:
    while state["status"] in ("queued", "running"):
        via.display.show_job(dict(state))
        state = yield from job(via, state["id"], _POLL_SECONDS)
    if state["status"] != "succeeded":
        raise FitserveError.of(
            state["error"] or {"code": "cancelled", "detail": f"The job {state['id']} was cancelled."}
        )
    via.display.close()
    warn_of(state["result"]["warnings"])
    return state["result"]


def _all(via: Exchange, path: str) -> Flow[list[Any]]:
    items, after = [], None
    while True:
        page = (yield from via.call("GET", path, None, {"after": after})).json()
        items += page["items"]
        if (after := page["next"]) is None:
            return items


def _warned(reply: Any) -> Any:
    warn_of(reply["warnings"])
    return reply


def _model(*parts: str) -> str:
    return "/".join(["/v1/models", *map(_segment, parts)])


def _segment(text: str) -> str:
    """One step of a path, whatever it holds: an empty alias must not turn into a call on its model."""
    return quote(text or " ", safe="@").replace(".", "%2E") if text.strip(".") == "" else quote(text, safe="@")
