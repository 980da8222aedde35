"""The Mem0 library: `Memory` and `AsyncMemory`.

- `opening`, `version`: which adapter a client gets, and how its version differs.
- `calls`: what each call means.
- `store`: the copy classes, with `collections` and the older versions' `graph`.
- `unfamiliar`, `searching`: an untested version whose internals have moved, and `doctor`'s search of one.
- `controls`: telling a real empty listing from a hidden failure.
- `parts`: whether the client's parts and files are still the ones that were wrapped.
"""
