"""Fits in this process, from the same JSON that a request would carry."""

import base64
import io
from dataclasses import dataclass

import msgspec
import numpy as np
import pandas as pd
import torch
from PIL import Image

from fitserve.data.readers.body import Body
from fitserve.data.readers.json import read_json
from fitserve.data.readers.limits import Limits
from fitserve.data.readers.upload import Upload, read_file
from fitserve.data.table import Table
from fitserve.estimators.run import Run
from fitserve.evaluation.evaluate import evaluate
from fitserve.evaluation.spec import EvaluationSpec
from fitserve.model.explaining import ExplainOptions, explain_rows
from fitserve.model.model import Model
from fitserve.model.scoring import score_rows
from fitserve.model.version import Version
from fitserve.pretrained.catalogue import Catalogue
from fitserve.settings import Settings
from fitserve.training.spec import FitSpec
from fitserve.training.train import train
from fitserve.validation import validated
from serving import ROOT

LIMITS, ENCODERS = Limits.of(Settings()), Catalogue(Settings().encoder_sources)


def encoded(body):
    return msgspec.json.encode(body, enc_hook=lambda value: value.tolist())


def table_of(data, form="csv", **options):
    """From columns, rows, or the text or bytes of a file."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | bytes):
        content = data.encode() if isinstance(data, str) else data
        return read_file(Upload(Body(None, content), form, **options), LIMITS)
    return read_json(encoded({"rows" if isinstance(data, list) else "columns": data}), LIMITS)[1]


def subset(columns, rows):
    return {name: [values[row] for row in rows] for name, values in columns.items()}


@dataclass
class Fit:
    model: Model
    version: Version

    @property
    def summary(self):
        return self.model.summary(slice(None))

    @property
    def warnings(self):
        return {notice.code for notice in self.version.warnings}

    @property
    def inputs(self):
        return {each.name: each.type for each in self.version.inputs}

    def terms(self, field="estimate"):
        return {term["term"]: term[field] for term in self.summary["terms"]}

    def values(self, field="estimate"):
        return np.array([term[field] for term in self.summary["terms"]], float)

    def predict(self, data, notices=None):
        return self.model.predict(table_of(data), [] if notices is None else notices)

    def score(self, data):
        return score_rows(self.model, table_of(data), [])[1]

    def explain(self, data, **options):
        return explain_rows(self.model, table_of(data), ExplainOptions(**options), [])

    def notices_for(self, data):
        self.predict(data, notices := [])
        return notices


def fit(data, kind=None, on="cpu", **fields):
    """Whatever is no field of the fit is an option of the estimator. With no kind, auto is spared its slow members."""
    if kind is None:
        kind, fields = "auto", {"kinds": ["linear"]} | fields
    options = {key: fields.pop(key) for key in list(fields) if key not in FitSpec.model_fields}
    spec = validated(FitSpec, {"target": "y", "estimator": {"kind": kind} | options} | fields)
    return Fit(*train(table_of(data), spec, Run(torch.device(on), spec.seed, encoders=ENCODERS))[:2])


def evaluated(columns, method, **fields):
    spec = validated(EvaluationSpec, {"target": "y", "method": method} | fields)
    return evaluate(table_of(columns), spec, Run(torch.device("cpu")))


def noise(rows, width, seed=0):
    """A coin's tosses, beside columns that say nothing of them."""
    rng = np.random.default_rng(seed)
    return {f"x{index}": rng.normal(size=rows) for index in range(width)} | {"y": rng.integers(2, size=rows)}


def sample(rows=300, seed=0):
    """Columns in mixed units, and a linear predictor of about unit size."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=rows), rng.normal(size=rows)
    group = rng.choice(["north", "south", "west"], rows)
    columns = {"a": 5000 + 300 * a, "b": (b + a / 2) / 1000, "group": group}
    return columns, 0.5 * a - 0.4 * b + 0.5 * (group == "south"), rng


def labelled(classes=2, rows=300, seed=0):
    columns, eta, rng = sample(rows, seed)
    scores = np.outer(eta, np.linspace(-1, 1, classes)) + rng.gumbel(size=(rows, classes))
    return columns | {"y": scores.argmax(1)}


def measured(rows=300, seed=0):
    columns, eta, rng = sample(rows, seed)
    return columns | {"y": 10 + eta + rng.normal(size=rows)}


def matrix(columns, drop_first=True):
    """The design of `sample`'s columns, with no intercept."""
    levels = ["north", "south", "west"][drop_first:]
    return np.column_stack([columns["a"], columns["b"], *(np.asarray(columns["group"]) == level for level in levels)])


def reviews(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    filler = ["the", "room", "was", "and", "staff", "food", "very", "a", "view", "stay"]
    moods = {"bad": ["awful", "dirty", "rude"], "good": ["lovely", "clean", "kind"]}
    y = rng.choice(list(moods), rows)
    return {
        "text": [" ".join(rng.permutation([*rng.choice(filler, 5), *rng.choice(moods[mood], 2)])) for mood in y],
        "y": y,
    }


def png(image):
    image.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def stripes(rows=48, seed=0):
    rng = np.random.default_rng(seed)
    flat = [
        np.tile((np.arange(16)[:, None] + rng.integers(6)) // 3 % 2 * 200, 16) + rng.integers(40, size=(16, 16))
        for _ in range(rows)
    ]
    images = [png(Image.fromarray((each.T if row % 2 else each).astype(np.uint8))) for row, each in enumerate(flat)]
    return {"image": images, "y": ["flat", "upright"] * (rows // 2)}


def reversals(rows, form=" ".join, seed=0):
    rng = np.random.default_rng(seed)
    words = [rng.choice(list("abcdefghijklmn"), rng.integers(3, 5), replace=False).tolist() for _ in range(rows)]
    return {"s": list(map(form, words)), "y": [form(word[::-1]) for word in words]}


def penguins():
    """The complete rows, under short names."""
    frame = pd.read_csv(ROOT / "examples/penguins.csv").dropna()
    frame.columns = ["species", "island", "bill", "depth", "flipper", "y", "sex", "year"]
    return frame.to_dict("list")


def policies(rows=4000, postcodes=150, seed=0):
    """Claim counts with a curve in age and a small effect of each postcode. Also gives each row's true mean."""
    rng = np.random.default_rng(seed)
    age, years = rng.integers(18, 90, rows), rng.uniform(0.1, 1, rows)
    fuel, postcode = rng.choice(["diesel", "electric", "petrol"], rows), rng.integers(postcodes, size=rows)
    eta = -1.5 + ((age - 55) / 35) ** 2 + 0.3 * (fuel == "petrol") + rng.normal(0, 0.4, postcodes)[postcode]
    columns = {"age": age, "fuel": fuel, "postcode": np.char.add("P", postcode.astype(str)), "years": years}
    return columns | {"y": rng.poisson(mean := years * np.exp(eta))}, mean


def number(**options):
    return {"type": "number"} | options


def penguin_models(name):
    """The penguins with a weight and a site, and the options of a model whose figures are known from R."""
    birds = pd.DataFrame(penguins())
    birds = birds.assign(w=birds.depth / 10, site=birds.island + birds.year.astype(str))
    counts = ((birds.y - 2600) / 100).round()
    y, options = {
        "lm": (birds.y, {"kind": "linear"}),
        "gamma": (birds.y, {"family": "gamma"}),
        "probit": (birds.species == "Gentoo", {"family": "binomial", "link": "probit"}),
        "poisson": (counts, {"family": "poisson"}),
        "nb": (counts, {"family": "negative_binomial"}),
    }[name]
    return birds.assign(y=y).to_dict("list"), {"kind": "glm"} | options
