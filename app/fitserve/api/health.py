"""Health checks."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from fitserve.api.common import ContextDep
from fitserve.errors import Unavailable

router = APIRouter(prefix="/health", tags=["health"])


@router.get("/live")
async def live() -> dict[str, str]:
    """The process answers."""
    return {"status": "live"}


@router.get("/ready")
def ready(
    context: ContextDep, queue: Annotated[bool, Query(description="false: ready to predict is enough.")] = True
) -> dict[str, Any]:
    """503 unless the store and the queue answer. With no live workers, jobs are accepted but wait."""
    try:
        workers = len(context.presence.alive())
    except OSError:
        raise Unavailable("The store cannot be read.") from None
    if queue:
        context.queue.count("queued", 1)
    return {"status": "ready", "workers": workers}
