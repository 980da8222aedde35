"""Verifying a whole ledger.

- `verification`: checks the entries, the tree and the tables.
- `key_check`: checks the subjects' keys.
- `faults`: the result.
"""
