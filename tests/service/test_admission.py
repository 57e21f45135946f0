import asyncio
import time

from fitserve.service.admission import Admission
from fitserve.workload import claim, take_turn


def test_small_work_does_not_become_large_by_waiting():
    def work():
        time.sleep(0.05)
        take_turn()
        time.sleep(0.05)
        return True

    async def crowd():
        admission = Admission(2**26)
        return await asyncio.gather(*(admission.run(work) for _ in range(100)))

    assert asyncio.run(crowd()) == [True] * 100


def test_modest_work_goes_ahead_of_larger_work_that_waits(monkeypatch):
    monkeypatch.setattr("fitserve.service.admission.core_count", lambda: 2)
    served = []

    def work(size):
        claim("cells", size)
        served.append(size)
        time.sleep(0.3)

    async def crowd():
        admission = Admission(2**30)
        large = [asyncio.create_task(admission.run(work, 2**26)) for _ in range(5)]
        await asyncio.sleep(0.1)
        await asyncio.gather(admission.run(work, 2**20 + 1), *large)

    asyncio.run(crowd())
    assert served.index(2**20 + 1) < 4
