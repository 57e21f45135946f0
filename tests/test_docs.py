import re
import shutil
import subprocess
from typing import get_args

import pytest
from playwright.sync_api import expect, sync_playwright

from fitserve.api.problems import STATUSES
from fitserve.data.types import ColumnType
from fitserve.errors import NoticeCode
from fitserve.estimators.registry import ESTIMATORS
from fitserve.model.spec import FitSpec
from fitserve.settings import Settings
from serving import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_docs_name_every_setting_option_and_code():
    text = "\n".join(page.read_text() for page in PAGES)
    options = [option for kind in (*ESTIMATORS.values(), FitSpec, ColumnType) for option in kind.model_fields]
    settings = [f"FITSERVE_{setting.upper()}" for setting in Settings.model_fields]
    names = {*ESTIMATORS, *options, *settings, *STATUSES, *get_args(NoticeCode)}
    assert not {name for name in names if f"`{name}`" not in text}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_curl_commands_succeed(server, page):
    text = page.read_text()
    assert all((page.parent / target).exists() for target in re.findall(r"\]\((?!http)([^)#]+)", text))
    for block in re.findall(r"```sh\n(curl .*?)```", text, re.DOTALL):
        script = block.replace("http://127.0.0.1:8000", server.url).replace("curl ", "curl -sS --fail-with-body ")
        ran = subprocess.run(["bash", "-ec", script], cwd=ROOT, capture_output=True, text=True)
        assert ran.returncode == 0, (block, ran.stdout, ran.stderr)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_every_example_succeeds_under_try_it_out_with_no_internet(server):
    routes = sum(map(len, server.ok("GET", "/openapi.json")["paths"].values()))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(f"{server.url}/docs")
        expect(page.locator(".opblock")).to_have_count(routes, timeout=30_000)
        for block in page.locator(".opblock").all():
            block.locator(".opblock-summary-control").click()
            block.get_by_role("button", name="Try it out").click()
            block.get_by_role("button", name="Execute").click()
            status = block.locator(".live-responses-table tbody .response-col_status")
            expect(status, block.get_attribute("id")).to_have_text(re.compile(r"^20[014]"), timeout=40_000)
            block.locator(".opblock-summary-control").click()
    assert all(url.startswith((server.url, "data:", "blob:")) for url in fetched)
