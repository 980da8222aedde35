"""An operator's work on a whole ledger.

- `backup`: copying a folder in use, and putting the copy back.
- `rotation`: replacing and retiring keys.
- `migration`: moving from a folder to PostgreSQL.
"""
