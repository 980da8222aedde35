"""Receipts: their form (`receipt`), putting them in the ledger and fetching them (`filing`), checking one
with a public key (`check`), and the page for people (`certificate`).
"""
