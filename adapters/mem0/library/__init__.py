"""The Mem0 library: `Memory` and `AsyncMemory`.

- `store`: the calls and the copy classes.
- `controls`: telling a real empty listing from a hidden failure.
- `parts`: whether the client's parts and files are still the ones that were wrapped.
"""
