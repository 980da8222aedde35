"""Finding terms in text as whole words, whatever the case or the Unicode form.

Both are compared in Unicode's compatibility caseless form, without invisible characters. Accents count. One
Aho-Corasick automaton picks the few terms that a text may have, however many there are, and a pattern for
each of those then checks its words and their edges.
"""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any

import ahocorasick
import regex

from ..errors import InvalidInputError
from ..validation import require_text

REDACTED = "[redacted]"
MAX_TERMS = 1000
"""For one person."""

_SPACELESS = "".join(
    rf"\p{{scx={script}}}"
    for script in ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
)
"""The scripts that put no space between words or, as Korean, between a name and its particle."""
_IS_SPACELESS = regex.compile(rf"(?=[\pL\pM])[{_SPACELESS}]").match
_LETTER = rf"(?:(?![{_SPACELESS}])[\pL\pN]|\pM)"
_GAP = r"[\s\u200b]"
_GAPS = regex.compile(f"{_GAP}+")
_INVISIBLE = regex.compile(r"(?!\u200b)\p{Default_Ignorable_Code_Point}")
_SIGNS = regex.compile(r"[™℠℡№\p{No}]")
"""These decompose into letters and digits, which would run into the word before them."""
_CLUSTER = regex.compile(r"\X")
_ALIKE = str.maketrans(
    {"\N{LATIN SMALL LETTER DOTLESS I}": "i"}
    | dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u2010\u2012\u2013", "-")
)


class Terms:
    """Some terms, and where a text has them."""

    def __init__(self, terms: Iterable[str]) -> None:
        self.folded = frozenset(map(_folded_term, terms))
        self._automaton = ahocorasick.Automaton()
        for term in self.folded:
            letters = term.replace(" ", "")
            self._automaton.add_word(letters, (*self._automaton.get(letters, ()), term))
        self._automaton.make_automaton()

    def found_in(self, value: Any) -> set[str]:
        """Return the terms in a text, or anywhere in a JSON value, as they are folded."""
        found = set[str]()
        for text in map(_fold, _texts_in(value) if self.folded else ()):
            letters = "".join(text.split()).replace("\u200b", "")
            likely = {term for _, terms in self._automaton.iter(letters) for term in terms}
            found.update(term for term in likely if _pattern(term).search(text))
        return found

    def redact(self, value: Any) -> Any:
        """Return a text or a JSON value with `REDACTED` in each term's place, and all else as it was."""
        if isinstance(value, Mapping):
            redacted: dict[Any, Any] = {}
            for name, inner in value.items():
                new_name = self.redact(name)
                while new_name != name and (new_name in redacted or new_name in value):
                    new_name += "_"
                redacted[new_name] = self.redact(inner)
            return redacted
        if isinstance(value, list | tuple):
            return [self.redact(each) for each in value]
        if not (found := self.found_in(value)):
            return value
        pieces, end, text = [], 0, str(value)
        for start, stop in sorted(_spans(text, found)):
            if start >= end:
                pieces += [text[end:start], REDACTED]
            end = max(end, stop)
        return "".join([*pieces, text[end:]])


def require_terms(terms: Iterable[str]) -> list[str]:
    if isinstance(terms, str | bytes | Mapping) or not isinstance(terms, Iterable):
        raise InvalidInputError("terms is a list of names, emails or other words, even if there is only one")
    checked: list[str] = []
    for term in terms:
        if len(checked) == MAX_TERMS:
            raise InvalidInputError(f"a person has at most {MAX_TERMS:,} terms")
        if not any(map(str.isalnum, _fold(require_text("a term", term)))):
            raise InvalidInputError("a term must have a letter or a digit")
        checked.append(term)
    if not checked:
        raise InvalidInputError("give at least one term, such as the person's name or email")
    return checked


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for name, inner in value.items():
            yield from (*_texts_in(name), *_texts_in(inner))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _texts_in(inner)
    elif type(value) is int:  # Such as a customer's number.
        yield str(value)


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKD", _SIGNS.sub(r" \g<0> ", _INVISIBLE.sub("", text)))
    text = unicodedata.normalize("NFKD", text.casefold()).translate(_ALIKE)
    return unicodedata.normalize("NFC", text.replace("i\N{COMBINING DOT ABOVE}", "i"))


def _folded_term(term: str) -> str:
    return " ".join(_GAPS.sub(" ", _fold(term)).split())


@lru_cache(maxsize=4096)
def _pattern(term: str) -> regex.Pattern[str]:
    parts = [regex.escape(term[0])]
    for before, character in pairwise(term):
        if character == " ":
            continue
        may_join = _IS_SPACELESS(character) or (before != " " and _IS_SPACELESS(before))
        gap = f"{_GAP}*" if may_join or before == "-" else f"{_GAP}+" if before == " " else "\u200b*"
        parts += [gap, regex.escape(character)]
    # An address does not count inside a longer one, which is somebody else's.
    before, after = (r"[.+_-]?", r"[.-]?") if "@" in term.strip("@") else ("", "")
    start = "" if _IS_SPACELESS(term[0]) or not term[0].isalnum() else f"(?<!{_LETTER}{before})"
    is_open = _IS_SPACELESS(term[-1]) or unicodedata.category(term[-1])[0] not in "LMN"
    return regex.compile("".join([start, *parts, "" if is_open else f"(?!{after}{_LETTER})"]))


def _spans(text: str, terms: Iterable[str]) -> Iterator[tuple[int, int]]:
    """Yield where each term stands in the text as it is written. Folding changes lengths."""
    pieces, origins = [], list[tuple[int, int]]()
    for cluster in _CLUSTER.finditer(text):
        pieces.append(piece := _fold(cluster[0]))
        origins += [cluster.span()] * len(piece)
    folded = "".join(pieces)
    for term in terms:
        for match in _pattern(term).finditer(folded, overlapped=True):
            yield origins[match.start()][0], origins[match.end() - 1][1]
