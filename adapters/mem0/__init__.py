"""Mem0's three APIs, and the files that the library and the server keep.

- `library`: `Memory` and `AsyncMemory`, in this process.
- `backends`: the library's vector stores.
- `platform`: the hosted Platform.
- `server`: the self-hosted server.
- `history`, `tables`, `indexes`: the history file's rows, and finding one subject's quickly.
- `attribution`, `marks`, `scopes`, `progress`: whose each row is, and how far that is already known.
- `residue`: whether deleted rows have left anything in the history file.
- `files`, `pages`: searching and rewriting SQLite files.
"""
