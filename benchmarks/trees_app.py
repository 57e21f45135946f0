"""The peers for serving trees: FastAPI and orjson around one library, with no validation and no thread hop."""

import os
from operator import itemgetter

import numpy as np
import orjson
from fastapi import FastAPI, Request, Response

PEER, MODEL, COLUMNS = os.environ["PEER"], os.environ["MODEL"], os.environ["COLUMNS"].split(",")
MANY_ROWS = 1000  # From here, a peer uses every core.
cells, app = itemgetter(*COLUMNS), FastAPI()


def catboost():
    from catboost import CatBoostClassifier

    model = CatBoostClassifier().load_model(MODEL)
    return lambda rows: model.predict_proba(list(map(list, rows)), thread_count=1)[:, 1]


def autogluon():
    import pandas as pd
    from autogluon.tabular import TabularPredictor

    (model := TabularPredictor.load(MODEL, verbosity=0)).persist()
    return lambda rows: model.predict_proba(pd.DataFrame(rows, columns=COLUMNS), as_pandas=False)[:, 1]


def lightgbm():
    from lightgbm import Booster

    model = Booster(model_file=MODEL)
    return lambda rows: model.predict(np.asarray(rows), num_threads=1 if len(rows) < MANY_ROWS else 0)


def onnxruntime():
    from onnxruntime import InferenceSession, SessionOptions

    (one_thread := SessionOptions()).intra_op_num_threads = 1
    sessions = InferenceSession(MODEL, one_thread), InferenceSession(MODEL)

    def predict(rows):
        eta = sessions[len(rows) >= MANY_ROWS].run(None, {"x": np.asarray(rows, np.float32)})[0][:, 0]
        return 1 / (1 + np.exp(-eta))

    return predict


positive_share = globals()[PEER]()


@app.post("/predict")
async def predict(request: Request):
    if is_json := request.headers.get("content-type", "json").endswith("json"):
        shares = positive_share(list(map(cells, orjson.loads(await request.body())["rows"])))
    else:
        import pyarrow as pa

        from formats import PARQUET, written

        table = pa.parquet.read_table(pa.BufferReader(await request.body()), columns=COLUMNS)
        shares = positive_share(np.column_stack([column.to_numpy() for column in table.columns]))
    predictions = (shares > 0.5).astype(int)
    if not is_json:
        return Response(written(pa.table({"prediction": predictions, "no": 1 - shares, "yes": shares}), PARQUET))
    reply = {"predictions": predictions, "probabilities": np.column_stack([1 - shares, shares])}
    return Response(orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")
