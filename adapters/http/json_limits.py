"""Measuring JSON before it is parsed. Parsing takes many times a text's size, and stops other threads."""

import json
import re
from itertools import accumulate

MAX_VALUES = 100_000
MAX_DEPTH = 100
_STARTS_NESTED = re.compile(r"\s*[\[{]")
_BRACKET = re.compile(r"[\[\]{}]")


class TooManyValues(Exception):
    def __init__(self) -> None:
        super().__init__(f"a request's body holds at most {MAX_VALUES:,} values")


class TooDeep(Exception):
    def __init__(self) -> None:
        super().__init__(f"a request's JSON is nested at most {MAX_DEPTH} deep")


def require_modest_json(text: str | bytes) -> None:
    """Raise if the text has too many values, or nests too deeply. It need not be valid JSON."""
    if len(text) <= MAX_DEPTH:
        return
    if isinstance(text, bytes):
        text = text.decode(json.detect_encoding(text), "replace")
    if not _STARTS_NESTED.match(text) or (_opened(text) <= MAX_DEPTH and len(text) <= MAX_VALUES):
        return
    text = text.replace("\\\\", "").replace('\\"', "")
    if text.count('"') > 4 * MAX_VALUES:  # A value and its key have two each.
        raise TooManyValues
    structure = "".join(text.split('"')[::2])
    closed = structure.count("]") + structure.count("}")
    if structure.count(",") + max(_opened(structure), closed) > MAX_VALUES:
        raise TooManyValues
    steps = (1 if bracket in "[{" else -1 for bracket in _BRACKET.findall(structure))
    if max(accumulate(steps)) > MAX_DEPTH:
        raise TooDeep


def _opened(text: str) -> int:
    return text.count("[") + text.count("{")
