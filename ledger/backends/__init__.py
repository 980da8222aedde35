"""Where a ledger is stored.

- `protocol`: what every backend provides.
- `sqlite`: a folder, for one host.
- `postgres`: a PostgreSQL schema, for many hosts.
"""
