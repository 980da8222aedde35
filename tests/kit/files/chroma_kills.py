"""A program that scrubs Chroma again and again, and is killed one step later each time.

Its arguments are a folder and Mem0's vector settings as JSON. It prints the number of kills.
"""

import importlib
import itertools
import json
import os
import signal
import sys
from pathlib import Path

from kit.files.traces import DenseVectors
from kit.mem0 import open_mem0
from quietus.adapters.inference import store_for

_CALLS = {"_add", "commit", "create_collection", "delete_collection", "rename", "rmtree", "fsync"}
_STATEMENTS = ("VACUUM", "PRAGMA")


def contents(collection):
    """Return every row with its vector, and what a search of the index finds."""
    rows = collection.get(include=["metadatas", "embeddings"])
    nearest = collection.query(rows["embeddings"][:3], n_results=1)["ids"]
    return [rows["ids"], rows["metadatas"], rows["embeddings"].tolist(), nearest]


def _die_at(step):
    steps = itertools.count()

    def profile(frame, event, argument):
        name = argument.__name__ if event == "c_call" else frame.f_code.co_name if event == "call" else ""
        is_write = name == "execute" and frame.f_locals.get("statement", "").startswith(_STATEMENTS)
        if (is_write or name in _CALLS) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(profile)


def _run(folder, settings, step):
    """Check that the last kill lost nothing, add a memory, and scrub."""
    raw, expected = open_mem0(folder / "mem0", vectors=settings), folder / "expected.json"
    if expected.exists():
        assert contents(raw.vector_store.collection) == json.loads(expected.read_text()), step
    raw.embedding_model = DenseVectors()
    raw.add(f"Survives kill {step}", user_id="bob", infer=False)
    expected.write_text(json.dumps(contents(raw.vector_store.collection)))
    store = store_for(raw)
    _die_at(step)
    store.scrub()
    sys.setprofile(None)
    assert contents(raw.vector_store.collection) == json.loads(expected.read_text())


if __name__ == "__main__":
    for name in ("vector_stores.chroma", "llms.openai", "embeddings.openai"):  # Or each fork would.
        importlib.import_module(f"mem0.{name}")
    for step in itertools.count():
        if not (child := os.fork()):
            _run(Path(sys.argv[1]), json.loads(sys.argv[2]), step)
            os._exit(0)
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            print(step)
            sys.exit(code)
