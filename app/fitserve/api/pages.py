"""The HTML pages."""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from fitserve.api.common import ContextDep, Ref
from fitserve.service import catalogue

router = APIRouter(default_response_class=HTMLResponse)
_POLICY = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:"}


@router.get("/", include_in_schema=False)
def front_page(context: ContextDep) -> HTMLResponse:
    return HTMLResponse(catalogue.front_page(context), headers=_POLICY)


@router.get("/v1/models/{ref}/report", tags=["models"])
async def report(context: ContextDep, ref: Ref) -> HTMLResponse:
    """One page to forward: what was fitted, how good it is, and what to be wary of."""
    return HTMLResponse(await catalogue.report(context, ref), headers=_POLICY)
