"""A ledger in a PostgreSQL schema. These modules are imported only when one is opened.

- `opening`: finding or making the schema, and granting its use.
- `database`: connections and transactions.
- `leases`: which processes are alive.
- `slot_table`: the subject keys.
"""
