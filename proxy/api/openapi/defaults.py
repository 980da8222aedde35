"""Keeping a field that has a default optional in generated clients.

Generators such as openapi-typescript take `default` to mean that the field is always there, and so make
every caller send it. A request's fields therefore give their defaults in words, and as an example.
"""

import json
from collections.abc import Iterator
from typing import Any

_MAY_BE_LEFT_OUT = ("Receipt",)
"""The answers that leave out a field that has its default. An older FastAPI adds a suffix to their names."""


def with_defaults_in_words(document: dict[str, Any]) -> dict[str, Any]:
    """Change the document in place, and return it."""
    schemas = document["components"]["schemas"]
    bodies = [each.get("requestBody") for path in document["paths"].values() for each in path.values()]
    answers = (name for name in schemas if name.removesuffix("-Output") in _MAY_BE_LEFT_OUT)
    waiting, seen = {*_schemas_named_in(bodies), *answers}, set[str]()
    while waiting:
        seen.add(name := waiting.pop())
        waiting |= set(_schemas_named_in(schemas[name])) - seen
        for field in schemas[name].get("properties", {}).values():
            if "default" in field:
                _put_in_words(field)
    return document


def _put_in_words(field: dict[str, Any]) -> None:
    default = field.pop("default")
    field.setdefault("examples", [default])
    if "By default" not in (description := field.get("description", "")):
        field["description"] = f"{description} By default, `{json.dumps(default)}`.".lstrip()


def _schemas_named_in(part: Any) -> Iterator[str]:
    if isinstance(part, dict):
        if "$ref" in part:
            yield part["$ref"].rpartition("/")[2]
        part = list(part.values())
    if isinstance(part, list):
        for each in part:
            yield from _schemas_named_in(each)
