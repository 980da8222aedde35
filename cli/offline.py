"""A real Mem0 that needs no key and no network, for the demos.

Only its two models are stand-ins: each line that the user says becomes a memory, and a text's
vector is a hash of its words. Storage, history and deletion are Mem0's own.
"""

import ast
import json
import os
import re
import zlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..governance import InvalidInputError
from ..governance.config.environment import set_variables

__all__ = ["offline_config", "offline_memory", "with_offline_models"]

DIMENSIONS = 64
_NEVER_CALLED = {"provider": "openai", "config": {"api_key": "none", "openai_base_url": "http://127.0.0.1:9"}}


class EchoModel:
    def generate_response(self, messages: list[dict[str, str]], **options: Any) -> str:
        new = messages[-1]["content"].rpartition("## New Messages\n")[2]
        said = re.findall(r"^user: (.+)", new, re.MULTILINE)
        # Before version 2, Mem0 asks for the facts, and then lists them to ask what to do with each.
        if not said and (lists := re.findall(r"```\s*(\[['\"].*\])\s*```", new)):
            said = ast.literal_eval(lists[-1])
        return json.dumps({"facts": said, "memory": [{"text": text, "event": "ADD"} for text in said]})


class WordHashes:
    config = SimpleNamespace(embedding_dims=DIMENSIONS)

    def embed(self, text: str, memory_action: str | None = None) -> list[float]:
        vector = [0.01] * DIMENSIONS
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(word.encode()) % DIMENSIONS] += 1
        return vector

    def embed_batch(self, texts: list[str], memory_action: str | None = None) -> list[list[float]]:
        return [self.embed(text) for text in texts]


def offline_config(folder: Path) -> dict[str, Any]:
    qdrant = {"path": str(folder / "qdrant"), "on_disk": True, "embedding_model_dims": DIMENSIONS}
    return {
        "vector_store": {"provider": "qdrant", "config": qdrant},
        "history_db_path": str(folder / "history.db"),
        "llm": _NEVER_CALLED,
        "embedder": _NEVER_CALLED,
    }


def with_offline_models(memory: Any) -> Any:
    memory.llm, memory.embedding_model = EchoModel(), WordHashes()
    return memory


def offline_memory(folder: Path) -> Any:
    """Return a `mem0.Memory` that keeps all of its files in the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    folder, before = folder.resolve(), os.environ.get("MEM0_DIR")
    os.environ.update(MEM0_TELEMETRY="false", MEM0_DIR=str(folder))  # Mem0 reads these on import.
    try:
        from mem0 import Memory
    except ImportError:
        raise InvalidInputError("the demo needs Mem0: install Quietus with its `mem0` extra") from None
    finally:
        set_variables({"MEM0_DIR": before})  # Or each child process would write in this folder too.
    return with_offline_models(Memory.from_config(offline_config(folder)))
