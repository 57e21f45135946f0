import asyncio
import time

from fitserve.service.admission import Admission
from fitserve.workload import take_turn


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
