"""Recovering a ledger without undoing later erasures, holds and revocations.

- `restore`: puts a folder's backup in place.
- `replay`: starts a journal, and replays it.
- `lost_anchors`: which anchors a recorded restore accounts for.
"""
