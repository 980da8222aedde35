"""Mem0's three APIs, and the files that the library and the server keep.

- `library`: `Memory` and `AsyncMemory`, in this process.
- `platform`: the hosted Platform.
- `server`: the self-hosted server.
- `history`, `files`: the history file's rows, and the bytes of deleted rows in SQLite files.
"""
