"""Checkpoints that are kept outside the ledger, to detect a rollback or a rewrite.

- `publish`: writing and reading anchors.
- `restores`: which anchors a recorded restore accounts for.
- `timestamps`: RFC 3161 time stamps of anchors.
"""
