"""Anchors: checkpoints kept outside the ledger, and their time stamps."""
