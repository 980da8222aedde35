"""Receipts: their form, filing them in the ledger, and checking them."""
