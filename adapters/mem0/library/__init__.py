"""The Mem0 library: `Memory` and `AsyncMemory`.

- `store`: the calls and the copy classes.
- `vectors`: listing any vector backend to its end.
- `embedded`: embedded Qdrant's lock and files.
"""
