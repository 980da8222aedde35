"""Committing work to the log.

- `commits`: gathers the threads' work into batches.
- `committer`: runs a batch in one transaction, and signs the checkpoint.
- `prefetch`: reads at once what a batch will ask for.
- `journal`: keeps a second copy of what a restore must not undo.
- `journal_file`: the journal's format.
"""
