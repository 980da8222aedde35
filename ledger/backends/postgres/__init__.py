"""A ledger in a PostgreSQL schema. These modules are imported only when one is opened.

- `opening`: finding or making the schema, and granting its use.
- `database`: connections and transactions.
- `session`: the statements of an open transaction, and when they are sent.
- `write_buffer`: joining writes into few statements.
- `leases`: which processes are alive.
- `slot_table`: the subject keys.
"""
