"""Where a ledger is stored: a folder with SQLite, or PostgreSQL."""
