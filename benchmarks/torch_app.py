"""The peer for a network's predict: a plain FastAPI route around one torch MLP of fitserve's default size."""

import torch
from fastapi import FastAPI
from pydantic import BaseModel
from torch import nn

torch.set_num_threads(1)
LEVELS = {f"level-{code}": code for code in range(40)}
embedding = nn.Embedding(40, 8)
network = nn.Sequential(nn.Linear(70, 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, 2)).eval()
app = FastAPI()


class Body(BaseModel):
    rows: list[dict[str, float | str]]


@app.post("/predict")
def predict(body: Body):
    numbers = torch.tensor([[row[f"x{index}"] for index in range(6)] for row in body.rows])
    codes = torch.tensor([[LEVELS[row[f"c{index}"]] for index in range(8)] for row in body.rows])
    with torch.inference_mode():
        probabilities = network(torch.cat([numbers, embedding(codes).flatten(1)], 1)).softmax(1)
    return {"predictions": probabilities.argmax(1).tolist(), "probabilities": probabilities.tolist()}
