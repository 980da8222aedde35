"""The Mem0 library: `Memory` and `AsyncMemory`.

- `store`: the calls and the copy classes.
- `vectors`: listing any vector backend to its end.
- `controls`: telling a real empty listing from a hidden failure.
- `backend`: what a live vector store is, and whether it is on a server.
- `marker`: the id that tells one pgvector store from another.
- `parts`: whether the client's parts and files are still the ones that were wrapped.
- `embedded`: embedded Qdrant's lock and files.
"""
