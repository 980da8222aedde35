"""Memories that a byte search can tell apart, and that search. It shares no code with Quietus's."""

import hashlib
from collections import defaultdict
from contextlib import suppress

import numpy as np

from quietus.cli.offline import DIMENSIONS

_PIECE = 32
"""Bytes of a vector. A page's end may cut a vector in two, and a newer row may cover a part of it."""
_HASH_BITS, _CHUNK = 22, 1 << 18


def secret(seed):
    """Return a word that occurs nowhere else, and that compression leaves as it is."""
    return "".join(chr(ord("a") + each % 26) for each in hashlib.sha256(seed.encode()).digest()[:20])


class DenseVectors:
    """An embedder whose vectors are as dense and as unlike each other as a real model's.

    All lean the same way, so that no search's answer falls under Mem0's threshold.
    """

    def embed(self, text, memory_action=None):
        vector = np.random.default_rng(list(hashlib.sha256(text.encode()).digest())).random(DIMENSIONS)
        return (vector / np.linalg.norm(vector)).astype("float32").tolist()

    def embed_batch(self, texts, memory_action=None):
        return [self.embed(text) for text in texts]


class Search:
    """A search of a kit's files for these words, and for any piece of these vectors."""

    def __init__(self, kit, words, vectors):
        self._kit, self._by_start = kit, defaultdict(list)
        forms = [form for vector in vectors for form in kit.vector_bytes(vector)]
        pieces = [form[at : at + _PIECE] for form in forms for at in range(0, len(form) - _PIECE + 1, _PIECE)]
        for kind, needles in {"text": map(str.encode, words), "vectors": pieces}.items():
            for needle in needles:
                self._by_start[needle[:8]].append((kind, needle))
        self._may_start = np.zeros(1 << _HASH_BITS, bool)
        self._may_start[_hashes(np.frombuffer(b"".join(self._by_start), "<u8"))] = True

    def files(self):
        """Return by file what it holds: "text", "vectors" or both."""
        paths = {path for top in self._kit.folders() for path in (top, *top.rglob("*")) if path.is_file()}
        found = {}
        for path in paths:
            with suppress(FileNotFoundError):  # A server removes files as it goes.
                found[path] = self.within(self._kit.read(path))
        return {path: kinds for path, kinds in found.items() if kinds}

    def within(self, content):
        starts, kinds = np.ndarray(max(len(content) - 7, 0), "<u8", content, strides=[1]), set()
        for first in range(0, len(starts), _CHUNK):
            chunk = starts[first : first + _CHUNK]
            for at in (first + np.flatnonzero(self._may_start[_hashes(chunk)] & (chunk != 0))).tolist():
                needles = self._by_start.get(content[at : at + 8], ())
                kinds.update(kind for kind, needle in needles if content.startswith(needle, at))
        return kinds


def _hashes(starts):
    return (starts * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _HASH_BITS)).view("int64")
