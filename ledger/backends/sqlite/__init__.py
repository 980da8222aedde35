"""A ledger in a folder.

- `folder`: finding or making the files.
- `database`: the connection and its transactions.
- `process_locks`: which processes are alive.
- `slot_file`: the subject keys.
"""
