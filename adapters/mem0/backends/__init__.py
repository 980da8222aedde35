"""Mem0's vector backends. Each tested one has a module, which is named as Mem0 names it.

- `base`: what a description says, and what is assumed of a backend that has none.
- `live`: what a live vector store is, and whether it is on a server.
- `vectors`: listing any backend to its end.
- `known`: which description fits a client.
"""
