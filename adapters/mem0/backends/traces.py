"""Searching an embedded backend's files for the ids, text and vectors of a subject's rows.

`remember` notes the rows before they are deleted, for as long as the erasure lasts. Text and vectors are
sought in short pieces, since a file may split a row over pages, or have overwritten a part of it. A piece
that a live row has too is no trace: two people may have said the same.

Nothing is known of a row that was deleted earlier, as in a recheck, nor of a row's earlier versions. For
those a clean search proves nothing, and the backend must show that its files have no dead rows.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...copies import Doubt, ReadResult, SubjectQuery
from .. import files
from .base import sought_ids
from .vectors import Payloads

LiveRows = Callable[[], Iterable[tuple[bytes, bytes]]]
"""Gives the id and the bytes of each live row in the files, whoever's it is. See `live_row`."""

_PIECE, _SHORTEST = 16, 12
"""Lengths in bytes. Shorter text turns up by chance, so its row is known by its id and vector alone."""
_TEXTS = ("data", "text_lemmatized")
_PIECES_OF_A_VECTOR = 6
_ROUNDINGS = np.arange(-4, 5, dtype=np.int32)
"""How far a backend's own norm may be from ours, in units of the last place."""
_BLOCK = 1 << 22
_WORD, _TABLE_BITS = 8, 22
_MIX = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class _Remembered:
    ids: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    """The rows that have had other text."""
    pieces: set[bytes] = field(default_factory=set)


def remember(
    query: SubjectQuery, rows: Payloads, vectors: Mapping[str, Any], *, normalised: bool = False
) -> None:
    """Note the rows and their vectors, by id. `normalised`: the files may also hold them at unit length."""
    kept = _kept(query)
    kept.ids.update(rows)
    for key, row in rows.items():
        if row.get("updated_at") not in (None, row.get("created_at")):
            kept.changed.add(key)
        for text in (each for name in _TEXTS if row.get(name) for each in _spellings(str(row[name]))):
            kept.pieces.update(_text_pieces(text))
    for vector in vectors.values():
        kept.pieces.update(_vector_pieces(vector, normalised=normalised))


def new_rows(query: SubjectQuery, rows: Payloads) -> Payloads:
    """Return the rows that are not remembered yet, so that no vector is fetched twice."""
    return {key: row for key, row in rows.items() if key not in _kept(query).ids}


def knows_every_row(query: SubjectQuery) -> bool:
    """Return whether all that the subject's rows have ever held is remembered."""
    kept = _kept(query)
    return not kept.changed and query.ids("memory") | query.ids("entity") <= kept.ids


def live_row(key: str, payload: Mapping[str, Any], vector: Any = None) -> tuple[bytes, bytes]:
    """Return a live row in every form in which it may be sought, for a backend that cannot give its bytes."""
    parts = [each for pair in payload.items() for part in pair for each in _spellings(str(part))]
    if vector is not None:
        parts += [*_forms(np.asarray(vector, np.float64)), *_vector_pieces(vector, normalised=True)]
    return key.encode(), b"\0".join(parts)


def find(
    queries: Sequence[SubjectQuery], paths: Iterable[Path], live: LiveRows, *, has_dead_rows: bool
) -> list[ReadResult]:
    """Name for each query the files that hold a trace of its rows.

    `has_dead_rows`: the files may hold something of a deleted row, whoever's it was.
    """
    return [
        ReadResult(
            [path.name for path in held],
            doubt=Doubt.UNSCRUBBED_FILES if has_dead_rows and not knows_every_row(query) else None,
        )
        for query, held in zip(queries, holding(queries, paths, live), strict=True)
    ]


def holding(queries: Sequence[SubjectQuery], paths: Iterable[Path], live: LiveRows) -> list[list[Path]]:
    """Search each file once, with its SQLite journals. Return for each query those that hold a trace."""
    known = [sought_ids(query) for query in queries]
    kept = [_kept(query) for query in queries]
    ids = set[str]().union(*known, *(each.ids for each in kept))
    pieces = _Pieces(set[bytes]().union(*(each.pieces for each in kept)))
    found: dict[Path, set[str | bytes]] = {}
    for path in paths if ids else ():
        for block in _blocks(path):
            found.setdefault(path, set()).update(ids.intersection(files.uuids(block)), pieces.within(block))
    explained, alive = _explained(set[str | bytes]().union(*found.values()), live)
    # A remembered row that is not the subject's to lose, such as a shared entity, may stay alive.
    traces = [
        ((own | (each.ids - alive) | each.pieces) - explained) | (own & alive)
        for own, each in zip(known, kept, strict=True)
    ]
    return [[path for path, shown in found.items() if not shown.isdisjoint(each)] for each in traces]


def dismiss_absent(queries: Sequence[SubjectQuery], paths: Iterable[Path], live: LiveRows) -> None:
    """Stop seeking the text and vectors of each subject of whom freshly rewritten files hold no trace.

    Call it before any writer can go on. Later, somebody else's deleted row may hold the same words.
    """
    due = [query for query in queries if has_pieces(query)]
    for query, held in zip(due, holding(due, paths, live), strict=True):
        if not held:
            query.kept[_Remembered] = _Remembered()


def has_pieces(query: SubjectQuery) -> bool:
    return bool(_kept(query).pieces)


def files_under(*tops: Path) -> list[Path]:
    return sorted(path for top in tops for path in (top, *top.rglob("*")) if path.is_file())


class _Pieces:
    """Finds any number of pieces in one pass, at a cost that hardly depends on their number.

    Wherever a piece lies, it covers one of the words that are sampled at a stride of its length less seven.
    """

    def __init__(self, pieces: Collection[bytes]) -> None:
        self._pieces = pieces
        self._tables: dict[int, tuple[Any, Any]] = {}
        for length in set(map(len, pieces)):
            words = _words(b"".join(each for each in pieces if len(each) == length))
            table, last = np.zeros(1 << _TABLE_BITS, bool), length - _WORD
            for offset in range(last + 1):
                table[_slots(words[offset::length])] = True
            self._tables[length] = table, np.unique(words[::length] * _MIX + words[last::length])

    def within(self, data: bytes) -> set[bytes]:
        found, words = set[bytes](), _words(data)
        for length, (table, keys) in self._tables.items():
            last = length - _WORD
            sampled = np.flatnonzero(table[_slots(words[:: last + 1])]) * (last + 1)
            starts = (sampled[:, None] - np.arange(last + 1)).ravel()
            starts = starts[(starts >= 0) & (starts + length <= len(data))]
            seen = words[starts] * _MIX + words[starts + last]
            matches = keys[np.searchsorted(keys, seen) % len(keys)] == seen
            firsts = starts[matches][np.unique(seen[matches], return_index=True)[1]]
            found.update(data[at : at + length] for at in firsts.tolist())
        return {each for each in found if each in self._pieces}


def _words(data: bytes) -> Any:
    """Return the eight bytes at each offset as a number, without a copy."""
    return np.ndarray((max(0, len(data) - _WORD + 1),), "<u8", data, strides=(1,))


def _slots(words: Any) -> Any:
    return ((words * _MIX) >> np.uint64(64 - _TABLE_BITS)).view(np.int64)


def _explained(found: set[str | bytes], live: LiveRows) -> tuple[set[str | bytes], set[str]]:
    """Return what live rows explain of all that was found, and the ids of the live rows.

    Either end explains a piece: the bytes next to a live row's text may complete it by chance.
    """
    ends = {each: {each[:_SHORTEST], each[-_SHORTEST:]} for each in found if isinstance(each, bytes)}
    pieces, has_ids = _Pieces(set[bytes]().union(*ends.values())), len(ends) < len(found)
    alive, shown, block = set[str](), set[str | bytes](), bytearray()

    def read_block() -> None:
        data = bytes(block)
        shown.update(pieces.within(data), found.intersection(files.uuids(data)) if has_ids else ())
        block.clear()

    for key, body in live() if found else ():
        alive.update(files.uuids(key) if has_ids else ())
        block += body + b"\0"
        if len(block) > _BLOCK:
            read_block()
            if not has_ids and not any(map(shown.isdisjoint, ends.values())):
                break
    read_block()
    return shown.union(piece for piece, its in ends.items() if not shown.isdisjoint(its)), alive


def _kept(query: SubjectQuery) -> _Remembered:
    kept: _Remembered = query.kept.setdefault(_Remembered, _Remembered())
    return kept


def _spellings(text: str) -> set[bytes]:
    escaped = (json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False))
    return {each.encode(errors="surrogatepass") for each in (text, *escaped)}


def _text_pieces(text: bytes) -> set[bytes]:
    length = _PIECE if len(text) >= _PIECE else _SHORTEST
    pieces = {text[at : at + length] for at in range(0, len(text), length)} | {text[-length:]}
    return {each for each in pieces if len(each) == length and len(set(each)) > 2}


def _forms(values: Any) -> list[bytes]:
    """Return numbers as float32, as float64, and as a pickled list has them."""
    pickled = np.empty(values.shape, [("opcode", "S1"), ("value", ">f8")])
    pickled["opcode"], pickled["value"] = b"G", values
    return [values.astype("<f4").tobytes(), values.astype("<f8").tobytes(), pickled.tobytes()]


def _vector_pieces(vector: Any, *, normalised: bool) -> set[bytes]:
    """Return pieces from all along a vector. Zeros and repeats are passed over: any file has those."""
    values = np.asarray(vector, np.float64)
    telling = (values[:-3] != 0) & (values[3:] != 0) & (values[:-3] != values[1:-2])
    if not len(starts := np.flatnonzero(telling)):
        return set()
    runs = values[starts[:: -(-len(starts) // _PIECES_OF_A_VECTOR), None] + np.arange(4)]
    pieces = {
        form[at : at + _PIECE] for form in _forms(runs) for at in range(0, len(form), len(form) // len(runs))
    }
    if normalised:
        norm, single = np.linalg.norm(values), runs.astype("<f4")
        near = (np.array([[norm], [1 / norm]], "<f4").view("<i4") + _ROUNDINGS).view("<f4")[..., None, None]
        units = b"".join(
            each.astype("<f4").tobytes() for each in (single / near[0], single * near[1], runs / norm)
        )
        pieces.update(units[at : at + _PIECE] for at in range(0, len(units), _PIECE))
    return pieces


def _blocks(path: Path) -> Iterator[bytes]:
    with suppress(FileNotFoundError):  # A file that has gone holds nothing.
        if path.suffix.startswith((".sqlite", ".db")):  # To close one would drop this process's locks on it.
            yield from files.blocks(files.handle(path))
        else:
            with path.open("rb") as file:
                yield from files.blocks(file.fileno())
    for journal in files.journals(path):
        with suppress(FileNotFoundError), journal.open("rb") as file:
            yield from files.blocks(file.fileno())
