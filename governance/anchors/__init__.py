"""Checkpoints that are kept outside the ledger, to detect a rollback or a rewrite.

- `publish`: writing and reading anchors.
- `timestamps`: RFC 3161 time stamps of anchors.
"""
