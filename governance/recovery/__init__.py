"""Restoring a ledger from a backup, and replaying its journal."""
