"""Networks: how long fitserve takes to reach the test accuracy that a peer ends with."""

import base64
import io
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from PIL import Image, ImageDraw

import network_peers as peers
import tables
from harness import Result, best_of, free_port, listening, service
from load import in_turns, uvicorn
from predicts import PREDICT, json_rows, served_table


def curved(rows=50_000):
    """Bends, steps and products, which no line fits."""
    table, rng = tables.mixed(rows, "binomial", sizes=(30, 12, 5), numbers=10), np.random.default_rng(1)
    x = [(values - values.mean()) / values.std() for values in (table[f"x{index}"].to_numpy() for index in range(10))]
    effects = rng.normal(size=30)[table["c0"].combine_chunks().dictionary_encode().indices]
    eta = 1.5 * np.sin(2 * x[0]) + x[1] * x[2] + 1.5 * (x[3] > 0.5) - np.abs(x[4]) + effects * (1 + x[5] / 2)
    return table.drop_columns("y").append_column("y", pa.array((eta + rng.logistic(size=rows) / 2 > 0).astype(int)))


def digits(rows=8000):
    rng, images = np.random.default_rng(0), []
    for digit in (y := rng.integers(10, size=rows)):
        picture = Image.new("L", (28, 28))
        ImageDraw.Draw(picture).text(
            tuple(rng.uniform(9, 19, 2)), str(digit), 200, anchor="mm", font_size=int(rng.integers(12, 24))
        )
        noisy = np.asarray(picture.rotate(rng.uniform(-25, 25))) + rng.normal(40, 30, (28, 28))
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
        images.append(base64.b64encode(file.getvalue()).decode())
    return pa.table({"image": images, "y": y})


def decode(cell):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(cell))))


def sentences():
    table = tables.documents(15_000, vocabulary=2000, mean_words=14)
    return table.set_column(0, "text", pa.array([text.lower().rstrip(".") for text in table["text"].to_pylist()]))


def spellings(rows=7000):
    """Each letter's sound depends on the next, and some letters are silent."""
    rng = np.random.default_rng(0)
    sounds = rng.integers(24, size=(20, 3))
    words = [rng.integers(20, size=rng.integers(4, 11)) for _ in range(rows)]
    said = [
        [f"S{sounds[one, after % 3]}" for one, after in zip(word, [*word[1:], 0], strict=True) if one > 1] or ["S0"]
        for word in words
    ]
    return pa.table(
        {"s": [" ".join(chr(97 + each) for each in word) for word in words], "y": list(map(" ".join, said))}
    )


def time_to_score(make_table, request, peer_name, peer):
    """fitserve runs whole fits of more and more epochs; the first that is as good is the one timed."""
    table = make_table()
    train, test = table.slice(table.num_rows // 5), table.slice(0, table.num_rows // 5)

    def accuracy(predictions):
        return np.mean([one == other for one, other in zip(predictions, test["y"].to_pylist(), strict=True)])

    torch.manual_seed(0)
    taken, predict = best_of(partial(peer, train), runs=1)
    goal = accuracy(predict(test))
    with service() as running:
        dataset, _ = running.upload(train)
        running.fit("warm", X=[[0], [1]], y=[0, 1], estimator={"kind": "mlp", "epochs": 1})
        for epochs in (1, 2, 3, 4, 5, 6, 7, 8, 12, 16):
            estimator = request["estimator"] | {"epochs": epochs}
            seconds, _ = best_of(
                partial(running.fit, "timed", **request | {"dataset": dataset, "target": "y", "estimator": estimator}),
                1,
            )
            if (reached := accuracy(running.predict("timed", test)["predictions"])) >= goal:
                return Result(
                    f"{seconds:.1f} s",
                    f"{taken:.1f} s, {peer_name}",
                    taken / seconds,
                    f"{reached:.3f} at epoch {epochs}, against {goal:.3f}",
                )
    return Result("", f"{taken:.1f} s, {peer_name}", None, f"only {reached:.3f}, against {goal:.3f}")


def one_row():
    port = free_port()
    with service() as running, listening(uvicorn("torch_app", port), port, "/docs") as (peer, _):
        body = json_rows(served_table(running, estimator={"kind": "mlp", "epochs": 2}), 1)
        ours, theirs = in_turns(
            [running.http.base_url.join(PREDICT), peer.base_url.join("/predict")], body, running.folder
        )
    return Result(
        f"{ours:,.0f} /s",
        f"{theirs:,.0f} /s, FastAPI + torch",
        ours / theirs,
        "an ensemble of four, against one network",
    )


PLAIN = "plain PyTorch"
CASES = {
    "mlp to the peer's score, 40,000 rows": partial(
        time_to_score, curved, {"estimator": {"kind": "mlp"}}, "MLPClassifier", peers.scikit_mlp
    ),
    "cnn to the peer's score, 6,400 images": partial(
        time_to_score,
        digits,
        {"estimator": {"kind": "cnn", "architecture": "lenet"}},
        PLAIN,
        partial(peers.lenet, decode=decode),
    ),
    "rnn to the peer's score, 12,000 texts": partial(
        time_to_score, sentences, {"estimator": {"kind": "rnn"}}, PLAIN, peers.lstm
    ),
    "seq2seq to the peer's score, 5,600 pairs": partial(
        time_to_score,
        spellings,
        {"estimator": {"kind": "seq2seq"}, "types": {"s": "sequence", "y": "sequence"}},
        PLAIN,
        peers.transformer,
    ),
    "predict mlp, 1 JSON row": one_row,
}
