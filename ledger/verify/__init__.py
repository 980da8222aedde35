"""Verifying a whole ledger."""
