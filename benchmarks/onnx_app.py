"""The peer for predict: FastAPI, orjson and onnxruntime, with no validation and no thread hop."""

import os
from operator import itemgetter

import numpy as np
import onnxruntime
import orjson
from fastapi import FastAPI, Request, Response

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = options.inter_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["MODEL"], options)
numbers, categories = (itemgetter(*os.environ[name].split(",")) for name in ("NUMBERS", "CATEGORIES"))
app = FastAPI()


@app.post("/predict")
async def predict(request: Request):
    rows = orjson.loads(await request.body())["rows"]
    feed = {
        "numbers": np.array(list(map(numbers, rows)), np.float32),
        "categories": np.array(list(map(categories, rows)), object),
    }
    labels, probabilities = session.run(None, feed)
    body = orjson.dumps({"predictions": labels, "probabilities": probabilities}, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, media_type="application/json")
