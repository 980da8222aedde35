"""Receipts: their form (`receipt`), putting them in the ledger and fetching them (`filing`), checking one
with a public key (`check`), what they say of several ids (`ids`), what only a vendor can erase
(`vendor`), and the page and the words for people (`certificate`, `signed_page`, `printing`, `coverage`).
"""
