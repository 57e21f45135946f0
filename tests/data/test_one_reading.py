"""A value has one reading, whatever the format that carries it and whatever other rows come with it."""

import datetime
import io
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from openpyxl import Workbook

from fitserve import Client

START = datetime.datetime(2023, 1, 1)
# Each makes a cell from a whole number under 1,000.
CELLS = {
    "amount": lambda n: n * 1.25,
    "grouped": lambda n: f"{n * 37:,}",
    "german": lambda n: f"{n * 3.5 + 400:,.1f}".translate(str.maketrans(",.", ".,")).removesuffix(",0"),
    "weight": lambda n: f"{n} kg",
    "share": lambda n: f"{n % 90 + 5}%",
    "took": lambda n: datetime.timedelta(minutes=3 * n),
    "clock": lambda n: datetime.time(n % 24, n % 60),
    "moment": lambda n: START + datetime.timedelta(hours=13 * n),
    "due_date": lambda n: int((START + datetime.timedelta(n)).strftime("%Y%m%d")),
    "answer": lambda n: ["Yes", "No", "yes ", "NO", "Yes", "No"][n % 6],
    "flag": lambda n: n % 3 == 0,
    "account": lambda n: 1_450_000_000_000_000_001 + n % 4,
    "store_id": lambda n: 100 + n % 5,
    "extras": lambda n: ";".join(
        tag for bit, tag in enumerate(["gym", "pool", "spa", "bar"]) if (n % 15 + 1) >> bit & 1
    ),
    "humidity": lambda n: -999 if n % 9 == 0 else 20 + n % 70,
}


def as_xlsx(frame):
    (book := Workbook()).active.append(list(frame))
    for row in frame.astype(object).itertuples(index=False):
        book.active.append([str(cell) if isinstance(cell, int) and cell > 2**53 else cell for cell in row])
    book.save(file := io.BytesIO())
    return file.getvalue()


# Each gives what the client is handed. It sends a frame as JSON under 1,000 rows, and from there as Arrow.
FORMATS = {
    "csv": lambda frame: frame.to_csv(index=False).encode(),
    "tsv": lambda frame: frame.to_csv(index=False, sep="\t").encode(),
    "xlsx": as_xlsx,
    "parquet": lambda frame: frame.to_parquet(),
    "frame": lambda frame: frame,
    "rows": lambda frame: frame.to_dict("records"),
}


def by_v2(server, name, frame):
    def tensor(column):
        cells = [cell if isinstance(cell, str | int | float) else str(cell) for cell in frame[column].tolist()]
        return {"name": column, "shape": [len(cells)], "datatype": "BYTES", "data": cells}

    return server.ok("POST", f"/v2/models/{name}/infer", json={"inputs": list(map(tensor, frame))})["outputs"][0][
        "data"
    ]


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as opened:
        yield opened


@pytest.mark.filterwarnings("ignore::fitserve.FitserveWarning")
@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(list(CELLS)), min_size=3, max_size=4, unique=True),
    st.permutations([each for each in FORMATS if each != "tsv"]),
    st.sampled_from([60, 999, 1000]),
    st.lists(st.integers(1, 7), max_size=2, unique=True),
    st.integers(0, 1000),
)
def test_every_format_and_every_split_gives_the_same_answers(server, client, names, forms, rows, cuts, seed):
    rng = np.random.default_rng(seed)
    numbers = rng.integers(1000, size=(len(names), rows))
    frame = pd.DataFrame({name: list(map(CELLS[name], own.tolist())) for name, own in zip(names, numbers, strict=True)})
    frame["y"] = (numbers.sum(0) / 100 + rng.normal(size=rows)).round(3)
    some, found = frame[names].head(8), []
    parts = [some.iloc[start:end] for start, end in pairwise([0, *sorted(cuts), len(some)])]
    for form, others in ((forms[0], forms[1:3]), (forms[1], [*forms[3:], "tsv"])):
        client.fit("one-reading", FORMATS[form](frame), target="y", kind="linear")
        found += [by_v2(server, "one-reading", some)]
        for other in others:
            found.append(
                np.concatenate([client.predict("one-reading", FORMATS[other](part)).predictions for part in parts])
            )
    assert_allclose(found, np.broadcast_to(found[0], np.shape(found)), rtol=1e-6, atol=1e-6)


@pytest.mark.filterwarnings("ignore::fitserve.FitserveWarning")
@pytest.mark.parametrize("rows", [999, 1000])
def test_the_bins_of_pandas_cut_are_the_labels_that_it_prints(client, name, rows):
    ages = np.arange(rows) % 60
    frame = pd.DataFrame({"band": pd.cut(ages, [0, 18, 40, 60], right=False), "y": (ages >= 18) * 2.5 + ages % 2})
    client.fit(name, frame, target="y", kind="linear")
    assert [each["term"] for each in client.summary(name)["terms"]] == ["intercept", "band=[18, 40)", "band=[40, 60)"]
    assert client.predict(name, frame.head(1).to_csv(index=False).encode()).predictions == pytest.approx(
        [0.5], abs=0.01
    )
