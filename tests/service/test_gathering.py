"""Small requests that arrive together are answered together, and each as if it had come alone."""

import asyncio

import httpx
import numpy as np
import pytest

from fitserve.data.readers.model_json import Decoded
from fitserve.data.tally import OUT_OF_RANGE
from fitserve.errors import InvalidValue
from fitserve.model.answers import Answers
from fitserve.service.gathering import Gatherer


def test_one_turns_requests_share_the_work_unless_one_is_bad():
    sizes = []

    async def work(decoded, tally):
        sizes.append(decoded.rows)
        if (values := np.array(decoded.cells)[:, 0]).min() < 0:
            raise InvalidValue("It is negative.")
        tally.add_marked(OUT_OF_RANGE, "x", values > 2)
        return Answers(values * 10)

    async def ask(*requests):
        gatherer = Gatherer()
        calls = [gatherer.answer("key", Decoded([(x,) for x in xs], len(xs), {}, {}), work) for xs in requests]
        return await asyncio.gather(*calls, return_exceptions=True)

    found = asyncio.run(ask([1], [3, 2, 4], [5]))
    assert [answers.outputs.tolist() for answers, _ in found] == [[10], [30, 20, 40], [50]] and sizes == [5]
    assert [[count for count, _ in tally.values()] for _, tally in found] == [[], [2], [1]]
    first, bad, last = asyncio.run(ask([1], [-1], [2]))
    assert isinstance(bad, InvalidValue) and [first[0].outputs, last[0].outputs] == [10, 20]


def test_a_reply_under_load_holds_nothing_of_another_request(server, name):
    columns = {"x": list(range(40)), "e": [1] * 40, "c": list("abcd") * 10, "y": [0, 1, 1, 3, 0] * 8}
    server.fit(
        name, {"target": "y", "columns": columns, "exposure": "e", "estimator": {"kind": "glm", "family": "poisson"}}
    )
    rows = [{"x": x, "c": c, "e": e} for x in (1, None, 1e4) for c in ("a", None, "mine", "yours") for e in (1, 2)]
    bodies = [{"rows": rows[start : start + size]} for start in range(len(rows)) for size in (1, 3)]
    bodies += [{"rows": [rows[0] | {"e": -1}]}, {"rows": rows[:2], "interval": "confidence"}]
    url = server.http.base_url.join(f"/v1/models/{name}/predict")

    async def together():
        async with httpx.AsyncClient(trust_env=False) as http:
            return await asyncio.gather(*(http.post(url, json=body) for body in bodies * 3))

    for body, reply in zip(bodies * 3, asyncio.run(together()), strict=True):
        alone, found = server.http.post(url, json=body).json(), reply.json()
        for field in ("predictions", "intervals"):
            assert np.ravel(found.pop(field, 0)) == pytest.approx(np.ravel(alone.pop(field, 0)))
        assert found == alone
