import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from fitting import labelled, measured, reviews
from serving import Server

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
HOSTILE = "<script>document.title='run'</script>"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Other files' models would make lists of megabytes, which the API page takes minutes to colour."""
    with Server(tmp_path_factory.mktemp("pages")) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, server):
    """It fails the test if it fetches anything from elsewhere."""
    opened, fetched = browser.new_page(), []
    opened.on("request", lambda request: fetched.append(request.url))
    yield opened
    assert all(url.startswith((server.url, "data:", "blob:")) for url in fetched)


@pytest.mark.parametrize(
    ("columns", "fields", "shows"),
    [
        (
            labelled(),
            {"estimator": "logistic", "validation": 0.3},
            ["ROC curve", "Calibration", "What it confuses", "Coefficients"],
        ),
        (measured(), {"estimator": "linear", "tune": {"grid": {"l2": [0, 9]}}}, ["Residuals", "What else was tried"]),
        (labelled(3), {"estimator": {"kind": "mlp", "epochs": 4}}, ["Loss curve"]),
        (reviews() | {"a": [1, 2, 3] * 40}, {}, ["The most telling words", "Worth knowing"]),
    ],
    ids=["classes", "numbers", "network", "text"],
)
def test_a_report_reads_on_a_phone_and_shows_names_as_text(server, page, name, columns, fields, shows):
    columns = {HOSTILE if key == "a" else key: np.asarray(values).tolist() for key, values in columns.items()}
    server.fit(name, {"target": "y", "columns": columns} | fields)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(server.url)
    page.get_by_role("link", name=f"{name}@1").click()
    for heading in shows:
        expect(page.get_by_role("heading", name=heading)).to_be_visible()
    expect(page.locator("#metrics thead")).to_contain_text("Held-out rows")
    expect(page.locator("body")).to_contain_text(HOSTILE)
    assert page.title() == f"{name}@1" and page.locator("script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_every_example_succeeds_under_try_it_out(server, page, tmp_path):
    routes = sum(map(len, server.ok("GET", "/openapi.json")["paths"].values()))
    page.goto(f"{server.url}/docs")
    expect(page.locator(".opblock")).to_have_count(routes, timeout=30_000)
    for block in page.locator(".opblock").all():
        block.locator(".opblock-summary-control").dispatch_event("click")
        block.locator("button.try-out__btn").dispatch_event("click")
        if block.get_attribute("id").endswith("import_model"):
            (tmp_path / "model.zip").write_bytes(server.http.get("/v1/models/example/export").content)
            block.locator("input[type=file]").set_input_files(tmp_path / "model.zip")
        block.locator("button.execute").dispatch_event("click")
        status = block.locator(".live-responses-table tbody .response-col_status")
        expect(status, block.get_attribute("id")).to_have_text(re.compile(r"^20[014]"), timeout=60_000)
        block.locator(".opblock-summary-control").dispatch_event("click")
