"""Parsing a request strictly. Unknown, repeated or ambiguous input is refused, never guessed at."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar
from urllib.parse import unquote_to_bytes

from fastapi import Depends, Path, Request
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel, ConfigDict, Field
from starlette.convertors import PathConvertor, register_url_convertor

from ...governance import InvalidInputError, InvalidSubjectError
from ...governance.subjects import subject_text

NOT_JSON = "the body must be a JSON object, sent as application/json"
_CHECKED_LATER = ("subject_id", "subject_ids", "aliases", "results")
"""A bad id has an error of its own, and a search's hits may hold any text."""


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


B = TypeVar("B", bound=Body)
Subject = Annotated[str | int, Field(description="The person's id in the stores.", examples=["u1"])]


class AboutSubject(Body):
    subject_id: Subject


ScopeField = Annotated[
    str | None, Field(description="The field whose value the id is, such as `run_id`. By default, the user.")
]


class AboutSubjectOrScope(AboutSubject):
    scope: ScopeField = None


class _AnyText(PathConvertor):
    regex = r"[\s\S]*"


register_url_convertor("any_text", _AnyText())
SUBJECT_IN_PATH = "{subject_id:any_text}"


async def _subject_in_path(
    request: Request, subject_id: Annotated[str, Path(description="Percent-encoded UTF-8.")]
) -> str:
    return subject_text(end_of_path(request, InvalidSubjectError))


def end_of_path(request: Request, refusal: type[Exception] = InvalidInputError) -> str:
    """Return the id at the end of the path, decoded from the raw bytes.

    The server's own decoding would turn a stray byte into another person's id.
    """
    raw: bytes = request.scope["raw_path"]
    if raw.endswith(b"/"):
        raise refusal("the path ends in a slash: drop it, or write %2F if it is part of the id")
    try:
        path = unquote_to_bytes(raw).decode()
    except UnicodeDecodeError:
        raise refusal("the id is not percent-encoded UTF-8") from None
    return path.split("/", request.scope["route"].path_format.count("/"))[-1]


SubjectInPath = Annotated[str, Depends(_subject_in_path)]


_parameters: dict[tuple[str, str], list[Any]] = {}


def _declared_parameters(request: Request) -> list[Any]:
    """Describe this route alone, since making the whole document would stop the loop for a second."""
    route = request.scope["route"]
    if (key := (request.method.lower(), route.path_format)) not in _parameters:
        operations = get_openapi(title="", version="", routes=[route])["paths"].get(route.path_format, {})
        _parameters[key] = operations.get(request.method.lower(), {}).get("parameters", [])
    return _parameters[key]


async def require_exact_input(request: Request) -> None:
    """Refuse a query parameter that the route's OpenAPI lacks, and any repeated parameter or body field."""
    if raw := request.scope["query_string"]:
        declared = _declared_parameters(request)
        known = sorted(each["name"] for each in declared if each["in"] == "query")
        if not request.query_params.keys() <= set(known):
            raise InvalidInputError(f"unknown query parameter. This route takes {', '.join(known) or 'none'}")
        lists = {each["name"] for each in declared if each["schema"].get("type") == "array"}
        _without_repeats([pair for pair in request.query_params.multi_items() if pair[0] not in lists])
        try:
            raw.decode("ascii")
            unquote_to_bytes(raw).decode()
        except UnicodeDecodeError:
            raise InvalidInputError("the query is not percent-encoded UTF-8") from None
    content_type = request.headers.get("content-type", "").lower()
    if "json" in content_type and (body := await request.body()):
        exact_json(body)
    elif not content_type and request.scope["route"].body_field and await request.body():
        raise InvalidInputError(NOT_JSON)  # An older FastAPI would take it for JSON.


def exact_json(body: bytes) -> Any:
    """Parse a body. Refuse a repeated field, and a lone surrogate, which cannot be kept or sent back."""
    try:
        parsed = _decode(text := body.decode(json.detect_encoding(body), "surrogatepass"))
    except InvalidInputError:
        raise
    except (ValueError, RecursionError):
        raise InvalidInputError("the body is not JSON") from None
    if isinstance(parsed, dict) and ("\\u" in text or not text.isascii()):
        rest = {name: value for name, value in parsed.items() if name not in _CHECKED_LATER}
        try:
            json.dumps(rest, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise InvalidInputError("the body has a lone surrogate, which is not UTF-8 text") from None
    return parsed


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise InvalidInputError("a field or a query parameter is given twice")
    return fields


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode


def merged(body: B, query: Mapping[str, Any]) -> B:
    """Return the body with the query's options added. A value of None means that the option is absent."""
    given = {name: value for name, value in query.items() if value is not None}
    for name in given.keys() & body.model_fields_set:
        if getattr(body, name) != given[name]:
            raise InvalidInputError(f"the query and the body disagree on {name}")
    return body.model_copy(update=given)
