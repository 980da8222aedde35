"""`quietus.toml`: its settings, and the ledger and stores that it opens."""
