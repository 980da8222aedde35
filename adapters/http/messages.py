"""An HTTP request as it arrived, and every way in which a server might parse it.

Servers differ on `%2F`, on dot segments, and on a JSON key that is repeated or in another case. Quietus
cannot know which kind of server it fronts, so a request must pass the gate under every reading.
"""

import codecs
import functools
import gzip
import io
import json
import secrets
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from email.message import Message
from typing import Any
from urllib.parse import parse_qs, unquote

import httpx

from .json_limits import MAX_VALUES, TooManyValues, require_modest_json

_FORM = "application/x-www-form-urlencoded"
_AMBIGUOUS = frozenset("%.;\\#")
_SLOW_CHARSETS = ("idna", "punycode")  # They are for host names, and take quadratic time.
_GZIP_MEMBER, _MAX_MEMBERS = b"\x1f\x8b\x08", 1000
_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")


class UnreadableRequest(Exception):
    """Quietus cannot tell whose data a write touches, so the write must not be forwarded."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class SlowCharset(Exception):
    def __init__(self) -> None:
        super().__init__("a write cannot have this charset: send UTF-8")


def too_large(limit: int) -> UnreadableRequest:
    return UnreadableRequest(
        413, "body_too_large", f"a request's body is at most {limit:,} bytes, decompressed"
    )


@dataclass(slots=True)
class Request:
    method: str
    path: str
    """Not decoded, and relative to the store's URL."""
    query: str
    headers: Mapping[str, str]
    """By lower-case name. Repeated ones are joined with commas."""
    body: bytes
    limit: int = 1 << 30
    untrusted: bool = False
    """Anyone may have sent it, so its body is measured before it is parsed."""

    def methods(self) -> set[str]:
        methods = {self.method.upper()}
        for name in _OVERRIDES:
            if name in self.headers:
                methods.add(self.headers[name].strip().upper())
        return methods

    def paths(self) -> list[tuple[str, ...]]:
        """Return the path's decoded segments, once for each way in which a server might read it."""
        if _AMBIGUOUS.isdisjoint(self.path):
            return [tuple(filter(None, self.path.split("/")))]
        decoded_first = unquote(self.path).replace("\\", "/").split("/")
        split_first = [unquote(segment) for segment in self.path.split("/")]
        without_parameters = [
            unquote(segment.partition(";")[0]) for segment in self.path.partition("#")[0].split("/")
        ]
        readings = (
            tuple(filter(None, segments))
            for split in (split_first, decoded_first, without_parameters)
            for segments in (split, _without_dots(split))
        )
        return list(dict.fromkeys(readings))

    def climbs_out(self) -> bool:
        """Return whether the path's dot segments lead above the store's URL, under any reading."""
        top = secrets.token_hex(8)
        return any(each[:1] != (top,) for each in replace(self, path=f"/{top}/{self.path}").paths())

    def parameters(self) -> dict[str, list[str]]:
        return parse_qs(self.query, keep_blank_values=True) if self.query else {}

    def plain_body(self) -> bytes:
        body = self.body
        for encoding in reversed(self.headers.get("content-encoding", "").lower().split(",")):
            if body and encoding.strip() not in ("", "identity"):
                if self.untrusted and body.count(_GZIP_MEMBER) > _MAX_MEMBERS:
                    why = f"a gzipped body has at most {_MAX_MEMBERS:,} members"
                    raise UnreadableRequest(413, "body_too_large", why)
                body = _decompress(body, encoding.strip(), self.limit)
        return body

    def bodies(self) -> list[Any]:
        """Return the parsed body, once for each way in which a server might read it.

        The usual one is first.
        """
        if not (body := self.plain_body()):
            return [None]
        content_type, charsets = _content_type(self.headers.get("content-type", ""))
        readings: list[Any] = []
        for charset in charsets:
            with suppress(ValueError, LookupError, RecursionError):
                if self.untrusted and codecs.lookup(charset).name in _SLOW_CHARSETS:
                    raise SlowCharset
                text = body if charset == "utf-8" else body.decode(charset)
                if self.untrusted:
                    require_modest_json(text)
                readings += _json_readings(text)
        if self.untrusted and content_type == _FORM and body.count(b"&") + body.count(b"%") > MAX_VALUES:
            raise TooManyValues
        for charset in charsets if content_type == _FORM else ():
            with suppress(ValueError, LookupError):
                readings += filter(None, [parse_qs(body.decode(charset, "replace"), encoding=charset)])
        if not readings or content_type.startswith("multipart/"):
            raise UnreadableRequest(
                400, "unreadable_write", "Quietus cannot tell whose write this is: send valid JSON"
            )
        return readings


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes
    """The bytes as they were sent, which may be compressed."""

    def json(self) -> Any:
        """Return the parsed body, or None if it is not JSON."""
        try:
            if any(name.lower() == b"content-encoding" for name, _ in self.headers):
                return httpx.Response(self.status, headers=self.headers, content=self.body).json()
            return json.loads(self.body)
        except (ValueError, RecursionError, httpx.DecodingError):
            return None


@functools.lru_cache(64)
def _content_type(header: str) -> tuple[str, tuple[str, ...]]:
    """Return the media type, and the charsets that a server might read the body in."""
    declared = Message()
    declared["content-type"] = header
    return declared.get_content_type(), tuple(dict.fromkeys(["utf-8", declared.get_content_charset("utf-8")]))


def _without_dots(segments: list[str]) -> list[str]:
    kept: list[str] = []
    for segment in filter(None, segments):
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    return kept


def _decompress(body: bytes, encoding: str, limit: int) -> bytes:
    try:
        if encoding in ("gzip", "x-gzip"):
            plain = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
        elif encoding == "deflate":
            plain = zlib.decompressobj().decompress(body, limit + 1)
        else:
            raise UnreadableRequest(
                415, "unreadable_write", "a write's Content-Encoding is gzip, deflate or none"
            )
    except (OSError, EOFError, zlib.error):
        raise UnreadableRequest(
            400, "unreadable_write", "the body is not what its Content-Encoding says"
        ) from None
    if len(plain) > limit:
        raise too_large(limit)
    return plain


def _json_readings(text: str | bytes) -> list[Any]:
    """Parse JSON in each way that servers do.

    Python takes a repeated key's last value, Go also ignores a key's case, and some parsers take the
    first value.
    """
    plain = True

    def exact(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal plain
        fields = dict(pairs)
        keys = "".join(fields)
        plain = plain and len(fields) == len(pairs) and keys == keys.casefold()
        return fields

    usual = json.loads(text, object_pairs_hook=exact)
    if plain:
        return [usual]
    return [
        usual,
        json.loads(text, object_pairs_hook=lambda pairs: {key.casefold(): value for key, value in pairs}),
        json.loads(text, object_pairs_hook=lambda pairs: dict(reversed(pairs))),
    ]
