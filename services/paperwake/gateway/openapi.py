"""Adds what FastAPI cannot infer to the OpenAPI document: security, records and errors."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, TypeAdapter

from paperwake.gateway.schemas.bulk_results import Result
from paperwake.shared.records.schema import Record

_SCHEMA_REF_TEMPLATE = "#/components/schemas/{model}"


class Problem(BaseModel):
    """RFC 9457."""

    title: str
    status: int
    detail: str
    results: list[Result] = []


def extend_openapi_schema(app: FastAPI) -> None:
    generate_document = app.openapi

    def build_document() -> dict[str, Any]:
        document = generate_document()
        components = document["components"]
        types_by_name: dict[str, Any] = {"Records": Record | list[Record], "Problem": Problem}
        for name, schema_type in types_by_name.items():
            schema = TypeAdapter[Any](schema_type).json_schema(ref_template=_SCHEMA_REF_TEMPLATE)
            components["schemas"] |= schema.pop("$defs") | {name: schema}
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
        problem_content = {"schema": {"$ref": _SCHEMA_REF_TEMPLATE.format(model="Problem")}}
        error_response = {
            "description": "An error",
            "content": {"application/problem+json": problem_content},
        }
        for path_item in document["paths"].values():
            for operation in path_item.values():
                operation["responses"].pop("422", None)
                operation["responses"]["default"] = error_response
        return document

    app.openapi = build_document  # type: ignore[method-assign]
