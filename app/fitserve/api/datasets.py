"""Datasets."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from fitserve.api.common import After, ContextDep, Limit, example, reply
from fitserve.api.openapi import EXAMPLE_COLUMNS, Data, replies, takes
from fitserve.api.uploads import upload_of
from fitserve.service import catalogue, datasets
from fitserve.service.catalogue import Page
from fitserve.store.tables import Dataset

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])
clean_up = APIRouter(prefix="/v1/datasets", tags=["clean up"])
Label = Annotated[str | None, Query(description="Starts the id. Default: data.", openapi_examples=example("example"))]
DatasetRef = Annotated[
    str, Path(description="An id, or a name for its newest dataset.", openapi_examples=example("example"))
]


@router.post(
    "", status_code=201, responses=replies(Dataset, 201), openapi_extra=takes(Data, {"columns": EXAMPLE_COLUMNS})
)
async def add_dataset(context: ContextDep, request: Request, name: Label = None) -> Response:
    """Stores a table, for fit, predict and score to name as `dataset`."""
    dataset = await datasets.add_dataset(context, name or "data", *await upload_of(request, "name"))
    return reply(dataset, 201, {"Location": f"/v1/datasets/{dataset.id}"})


@router.get("", responses=replies(Page[Dataset]))
def list_datasets(context: ContextDep, limit: Limit = 100, after: After = "") -> Response:
    return reply(catalogue.datasets(context, limit, after))


@router.get("/{id}", responses=replies(Dataset))
def get_dataset(context: ContextDep, id: DatasetRef) -> Response:
    return reply(datasets.dataset(context, id))


@clean_up.delete("/{id}", status_code=204)
def delete_dataset(context: ContextDep, id: DatasetRef) -> None:
    """Jobs that have been accepted keep their data."""
    datasets.delete_dataset(context, id)
