"""Committing work to the log.

- `commits`: gathers the threads' work into batches.
- `committer`: runs a batch in one transaction, and signs the checkpoint.
- `journal`: keeps a second copy of what a restore must not undo.
- `journal_file`: the journal's format.
"""
