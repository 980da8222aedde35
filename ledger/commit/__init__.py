"""Committing work to the log: batching, signing and the journal."""
