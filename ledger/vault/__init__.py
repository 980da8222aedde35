"""Data about subjects that is kept out of the log, under keys that can be destroyed.

- `vault`: sealed values, and the index from objects to subjects.
- `keyed_index`: notes about a store's rows, by subject.
- `slots`: the subjects' keys.
"""
