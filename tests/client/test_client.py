import asyncio
import io
import json
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tritonclient.http as triton
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from tritonclient.utils import InferenceServerException
from typer.testing import CliRunner

from fitserve import AsyncClient, Client, FitserveError, FitserveWarning
from fitserve.cli import app
from fitserve.client.sklearn import RemoteClassifier, RemoteRegressor
from serving import PENGUINS, ROOT, free_port

pytestmark = pytest.mark.filterwarnings("ignore::fitserve.FitserveWarning")
FRAME = pd.read_csv(io.BytesIO(PENGUINS))
FILE = str(ROOT / "examples/penguins.csv")


@pytest.fixture
def client(server):
    with Client(server.url) as connected:
        yield connected


@pytest.mark.parametrize("copies", [1, 4], ids=["as JSON", "as Arrow"])
def test_every_kind_of_table_gives_the_same(client, name, copies):
    frame = pd.concat([FRAME] * copies)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    client.fit(name, FILE, target="species", kind="lda")
    expected = client.predict(name, FILE)
    for data in (frame, table, pl.from_arrow(table), table.to_pylist(), table.to_pydict(), client.upload(frame)):
        found = client.predict(name, data)
        assert (found.classes, found.predictions.tolist()) == (expected.classes, expected.predictions.tolist() * copies)
        assert_allclose(found.probabilities[:344], expected.probabilities)


def test_errors_and_warnings_carry_their_codes(client, name):
    with pytest.warns(FitserveWarning) as caught:
        client.fit(name, FRAME, target="body_mass_g", kind="linear", features=["flipper_length_mm", "sex"])
    assert "rows_dropped" in [each.message.code for each in caught]
    with pytest.raises(FitserveError, match="flipper_length_mm") as failure:
        client.predict(name, [{"sex": "male"}])
    assert (failure.value.code, failure.value.status, failure.value.column) == (
        "missing_column",
        422,
        "flipper_length_mm",
    )
    lines = str(client.summary(name)).splitlines()
    assert lines[3].split() == ["Estimate", "Std.", "Error", "t", "value", "Pr(>|t|)"] and lines[4].startswith(
        "(Intercept)"
    )
    with pytest.raises(FitserveError):
        client.delete_alias(name, "..")
    assert client.model(name)["version"] == 1


def test_more_features_than_a_query_string_holds(client, name):
    names = [f"a rather long column name {index}" for index in range(300)]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 301)), columns=[*names, "y"])
    assert len(client.fit(name, frame, target="y", features=names, kind="linear", l2=1)["inputs"]) == 300


def test_a_fit_whose_reply_is_lost_is_retried_and_runs_once(server, name):
    class Flaky(BaseHTTPRequestHandler):
        attempts = 0

        def do_POST(self):
            body, headers = (
                self.rfile.read(int(self.headers["Content-Length"])),
                {key: self.headers[key] for key in ("Content-Type", "Idempotency-Key")},
            )
            reply = server.http.post(self.path.replace("wait=1", "wait=60"), content=body, headers=headers)
            Flaky.attempts += 1
            if Flaky.attempts > 1:
                self.send_response(reply.status_code)
                self.end_headers()
                self.wfile.write(reply.content)

    with HTTPServer(("127.0.0.1", 0), Flaky) as proxy:
        Thread(target=proxy.serve_forever, daemon=True).start()
        Client(f"http://127.0.0.1:{proxy.server_port}").fit(name, FILE, target="sex")
        proxy.shutdown()
    assert Flaky.attempts == 2 and len(server.ok("GET", f"/v1/models/{name}/versions")["items"]) == 1


def test_the_async_client(server, name):
    async def use():
        async with AsyncClient(server.url) as client:
            await client.fit(name, np.array([[1.0], [2], [4]]), [2, 4, 8], kind="linear")
            return await asyncio.gather(*(client.predict(name, np.array([[x]])) for x in (3, 5)))

    assert [each.predictions[0] for each in asyncio.run(use())] == pytest.approx([6, 10])


def test_scikit_learn_drives_a_remote_model(server, name):
    frame = FRAME.dropna()
    x, y = frame[["flipper_length_mm", "bill_depth_mm"]].to_numpy(), frame["body_mass_g"]
    assert_allclose(
        cross_val_score(RemoteRegressor(name, "linear", url=server.url), x, y, cv=3),
        cross_val_score(LinearRegression(), x, y, cv=3),
    )
    classifier = RemoteClassifier(name, "logistic", {"l2": 0.01}, server.url)
    assert cross_val_score(classifier, frame.drop(columns="sex"), frame["sex"], cv=2, scoring="roc_auc").min() > 0.7


def test_the_client_and_the_help_import_nothing_heavy():
    heavy = {"torch", "numpy", "pyarrow", "fastapi", "pydantic"}
    code = f"import sys, fitserve.cli; fitserve.Client; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_command_line(server, name, tmp_path):
    def run(*arguments, code=0, url=server.url, **options):
        result = CliRunner().invoke(app, list(map(str, arguments)), env={"FITSERVE_URL": url}, **options)
        assert result.exit_code == code, result.output
        return result

    fitted = run("fit", name, FILE, "--target", "species", "--kind", "softmax", "--set", "l2=0.1")
    assert f"Fitted {name}@1" in fitted.stdout and "Warning" in fitted.stderr
    assert (
        run("predict", name, "--keep", "year", input=PENGUINS).stdout.splitlines()[1].startswith('"2007","Adelie",0.9')
    )
    run("predict", name, FILE, "-o", tmp_path / "out.parquet")
    assert (
        len(pd.read_parquet(tmp_path / "out.parquet")) == json.loads(run("score", name, FILE, "--json").stdout)["rows"]
    )
    assert (
        "live" in run("alias", name, "live", 1).stdout and name in run("models").stdout and name in run("jobs").stdout
    )
    assert "succeeded" in run("cancel", name).stdout
    for method in ("cross_validation", "learning_curve", "information", "bias_variance"):
        assert run("evaluate", FILE, "--target", "species", "--kind", "naive_bayes", "--method", method).stdout
    assert "Did you mean 'species'" in run("fit", name, FILE, "--target", "specie", code=1).stderr
    run("fit", name, tmp_path / "none.csv", "--target", "y", code=2)
    assert "fitserve serve" in run("models", code=3, url=f"http://127.0.0.1:{free_port()}").stderr
    run("summary", "none", code=4)


@pytest.mark.parametrize("binary", [True, False])
def test_nvidias_client_speaks_to_it(server, client, name, binary):
    client.fit(name, FILE, target="species", features=["bill_length_mm", "island"])
    remote = triton.InferenceServerClient(server.url.removeprefix("http://"))
    assert (
        remote.is_server_live()
        and remote.is_server_ready()
        and remote.is_model_ready(name, "1")
        and not remote.is_model_ready("none")
    )
    assert "binary_tensor_data" in remote.get_server_metadata()["extensions"]
    assert {"name": name, "version": "1", "state": "READY"} in remote.get_model_repository_index()
    columns = {
        "bill_length_mm": np.array([[38.0], [np.nan if binary else 50]]),
        "island": np.array(["Dream", "Biscoe"], object),
    }
    inputs = [
        triton.InferInput(each["name"], columns[each["name"]].shape, each["datatype"]).set_data_from_numpy(
            columns[each["name"]], binary
        )
        for each in remote.get_model_metadata(name)["inputs"]
    ]
    result = remote.infer(
        name,
        inputs,
        outputs=None
        if binary
        else [triton.InferRequestedOutput(each, False) for each in ("predictions", "probabilities")],
    )
    expected = client.predict(name, {key: values.ravel() for key, values in columns.items()})
    assert result.as_numpy("predictions").astype(str).tolist() == expected.predictions.tolist()
    assert_allclose(result.as_numpy("probabilities"), expected.probabilities)
    with pytest.raises(InferenceServerException, match="island"):
        remote.infer(name, inputs[:1])


def test_a_warning_points_at_the_callers_line(client, name):
    with pytest.warns(FitserveWarning) as caught:
        client.fit(name, FILE, target="species")
    assert {each.filename for each in caught} == {__file__}


@pytest.mark.parametrize(("rows", "binary"), [(3, True), (3, False), (40_000, True), (40_000, False)])
def test_triton_loads_a_model_and_sends_one_tensor_for_x(server, name, rows, binary):
    x = np.random.default_rng(0).normal(size=(40_000, 4))
    Client(server.url).fit(name, x[:50], x[:50] @ [1, 2, 3, 4], kind="linear")
    client = triton.InferenceServerClient(server.url.removeprefix("http://"))
    client.load_model(name)
    loaded = server.metric("cache_bytes")
    client.unload_model(name)
    assert server.metric("cache_bytes") < loaded

    def infer(matrix):
        tensor = triton.InferInput("input", list(matrix.shape), "FP64").set_data_from_numpy(matrix, binary)
        return client.infer(name, [tensor], outputs=[triton.InferRequestedOutput("predictions", binary)])

    assert_allclose(infer(x[:rows]).as_numpy("predictions"), x[:rows] @ [1, 2, 3, 4], atol=1e-8)
    with pytest.raises(InferenceServerException, match=r"\[rows, 4\]"):
        infer(x[:rows, :3])
