"""A ledger in a folder."""
