"""Export and import."""

import os

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from fitserve.api.common import ContextDep, Name, Ref, reply
from fitserve.api.openapi import FILE, replies
from fitserve.api.uploads import receive_body
from fitserve.model.version import Version
from fitserve.service import transfer

router = APIRouter(prefix="/v1/models", tags=["models"])
_BYTES = {"required": True, "content": {"application/octet-stream": FILE}}
_ZIP = {"content": {"application/zip": FILE}}


@router.get("/{ref}/export", response_class=Response, responses={200: _ZIP})
def export_model(context: ContextDep, ref: Ref, encoders: bool = True) -> Response:
    """One version as a zip file, for import elsewhere. It carries its pretrained encoders, unless told not to."""
    key, file = transfer.export_version(context, ref, encoders)
    headers = {"Content-Disposition": f'attachment; filename="{key.name}-{key.version}.zip"'}
    headers["Content-Length"] = str(file.seek(0, os.SEEK_END))
    file.seek(0)
    return StreamingResponse(iter(lambda: file.read(2**20), b""), headers=headers, media_type="application/zip")


@router.post("/{name}/import", status_code=201, responses=replies(Version, 201), openapi_extra={"requestBody": _BYTES})
async def import_model(context: ContextDep, request: Request, name: Name) -> Response:
    """Checks a file from export, and stores it as the name's next version."""
    body = await receive_body(dict(request.scope["headers"]), request.receive, context)
    return reply(await context.admission.run(transfer.import_version, context, name, body), 201)
