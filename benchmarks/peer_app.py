"""The peers behind FastAPI, as a team would glue them: one model in memory, no queue, no store and no checks."""

import time
import warnings

import numpy as np
import orjson
import pyarrow as pa
import sacrebleu
import torch
from fastapi import FastAPI, Request, Response
from sklearn import metrics

import formats
from cases import CASES

warnings.simplefilter("ignore")
app = FastAPI()


async def table_in(request):
    return formats.read(await request.body(), request.headers["content-type"])


@app.post("/fit")
async def fit(request: Request, case: str, peer: str, tol: float, path: str = ""):
    """Gives its own time, so that a fit of a stored file is charged nothing for HTTP."""
    torch.manual_seed(0)
    started = time.perf_counter()
    table = formats.read(path, formats.PARQUET) if path else await table_in(request)
    app.state.predict = CASES[case].peers[peer](table, tol)
    return time.perf_counter() - started


async def predict(request):
    outputs, form = app.state.predict(await table_in(request)), request.headers["content-type"]
    predictions, shares = (outputs.argmax(1), outputs) if outputs.ndim == 2 else (outputs, None)
    if form == formats.JSON:
        reply = {"predictions": predictions, "probabilities": None if shares is None else np.ascontiguousarray(shares)}
        return Response(orjson.dumps(reply, np.ndarray.tolist, orjson.OPT_SERIALIZE_NUMPY))
    columns = {f"probability_{index}": each for index, each in enumerate(() if shares is None else shares.T)}
    return Response(formats.written(pa.table({"prediction": predictions} | columns), form))


async def score(request):
    """The metrics that fitserve gives."""
    table = await table_in(request)
    outputs, y = app.state.predict(table), table["y"].to_numpy()
    if y.dtype == object:
        others = [sacrebleu.corpus_bleu(outputs.tolist(), [y.tolist()], tokenize="none").score]
        return Response(orjson.dumps({"metrics": {"exact_match": float(np.mean(outputs == y)), "others": others}}))
    if outputs.ndim == 1:
        others = [each(y, outputs) for each in (metrics.root_mean_squared_error, metrics.mean_absolute_error)]
        return Response(orjson.dumps({"metrics": {"r2": metrics.r2_score(y, outputs), "others": others}}))
    labels, shares = outputs.argmax(1), outputs[:, 1] if outputs.shape[1] == 2 else outputs
    others = [metrics.log_loss(y, shares), metrics.brier_score_loss(y, shares)]
    others += [metrics.roc_auc_score(y, shares, multi_class="ovr"), metrics.f1_score(y, labels, average="macro")]
    others.append(metrics.confusion_matrix(y, labels).tolist())
    reply = {"metrics": {"accuracy": metrics.accuracy_score(y, labels), "others": others}}
    return Response(orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY))


app.add_route("/predict", predict, ["POST"])
app.add_route("/score", score, ["POST"])
