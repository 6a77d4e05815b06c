"""Null-safe accessors for external JSON, in which any value can have an unexpected type."""

from typing import Any


def get_json_value(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def get_json_list(value: Any, *path: str) -> list[Any]:
    result = get_json_value(value, *path)
    if isinstance(result, list):
        return result
    return [] if result is None else [result]


def get_json_strings(value: Any, *path: str) -> list[str]:
    return [str(item).strip() for item in get_json_list(value, *path) if type(item) in (str, int)]


def get_json_string(value: Any, *path: str) -> str:
    return next(filter(None, get_json_strings(value, *path)), "")
