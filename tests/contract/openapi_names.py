"""The names in an OpenAPI document."""

import re


def list_api_names(document):
    schemas = document["components"]["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield route
            yield f"{route} operationId {operation['operationId']}"
            yield from list_parameter_names(route, operation)
            yield from list_content_names(
                f"{route} request", operation.get("requestBody", {}), schemas
            )
            for status, response in operation["responses"].items():
                yield f"{route} response {status}"
                yield from list_content_names(f"{route} response {status}", response, schemas)
    for name, schema in schemas.items():
        prefix = f"schema {strip_module_path(name)}"
        yield prefix
        yield from list_schema_names(prefix, schema)
    for name in document["components"].get("securitySchemes", ()):
        yield f"securityScheme {name}"


def list_portal_names(document):
    """The portal publishes no document, so only the parts of its URLs are external."""
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {re.sub('{.*?}', '{}', path)}"
            yield route
            yield from list_parameter_names(route, operation)


def list_parameter_names(route, operation):
    for parameter in operation.get("parameters", ()):
        if parameter["in"] != "path":
            prefix = f"{route} {parameter['in']} {parameter['name']}"
            yield prefix
            yield from list_schema_names(prefix, parameter["schema"])


def list_content_names(prefix, body, schemas):
    """A body is pinned by its fields, so that a route may move to a schema that extends them."""
    for media_type, content in body.get("content", {}).items():
        yield f"{prefix} {media_type}"
        schema = content.get("schema", {})
        target = schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else {}
        if "properties" in target:
            yield from (f"{prefix} {media_type} .{field}" for field in target["properties"])
        else:
            yield from list_schema_names(f"{prefix} {media_type}", schema)


def list_schema_names(prefix, schema):
    if "$ref" in schema:
        yield f"{prefix} -> {strip_module_path(schema['$ref'].rpartition('/')[2])}"
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{prefix} = {value}"
    for name, child in schema.get("properties", {}).items():
        yield f"{prefix}.{name}"
        yield from list_schema_names(f"{prefix}.{name}", child)
    children = [schema.get("items"), schema.get("additionalProperties")]
    children += [child for key in ("anyOf", "oneOf", "allOf") for child in schema.get(key, ())]
    for child in children:
        if isinstance(child, dict):
            yield from list_schema_names(prefix, child)


def strip_module_path(schema_name):
    """Pydantic prefixes the module path to the names of two classes that would collide."""
    return schema_name.rpartition("__")[2]
