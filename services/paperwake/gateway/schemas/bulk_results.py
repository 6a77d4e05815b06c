"""Responses to bulk requests, whose rows are stored or rejected independently."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from paperwake.gateway.error_handlers import build_problem_response


class RowResult(NamedTuple):
    status: str
    field: str = ""
    message: str = ""
    match: str = ""


class Result(BaseModel):
    status: str
    place: int = Field(0, description="Of a record: its line, or else its number.")
    id: str = ""
    field: str = Field("", description="What was wrong, if the status is `refused`.")
    message: str = ""
    match: str = Field("", description="The author whom a subscriber was taken to be.")


class Results(BaseModel):
    results: list[Result]


BULK_OPENAPI_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"model": Results}}


def build_row_results_response(row_results: Sequence[RowResult]) -> JSONResponse:
    return build_bulk_response([row_result._asdict() for row_result in row_results])


def build_bulk_response(results: Sequence[Mapping[str, object]]) -> JSONResponse:
    """Return status 200 if every row was stored, and 422 if any was rejected."""
    if rejected_count := sum(result["status"] == "refused" for result in results):
        detail = f"{rejected_count} of {len(results)} were refused; the others are stored."
        return build_problem_response(422, detail, results=results)
    return JSONResponse({"results": results})
