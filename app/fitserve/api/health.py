"""Health checks."""

from fastapi import APIRouter

from fitserve.api.common import ContextDep

router = APIRouter(prefix="/health", tags=["health"])


@router.get("/live")
async def live() -> dict[str, str]:
    """The process answers."""
    return {"status": "live"}


@router.get("/ready")
def ready(context: ContextDep) -> dict[str, str]:
    """The store and the queue answer too."""
    context.models.names()
    context.queue.waiting(1)
    return {"status": "ready"}
