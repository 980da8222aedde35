"""The ledger in a PostgreSQL schema, for many hosts. Imported only when one is opened."""
