"""An operator's work on a whole ledger: backup, key rotation and migration."""
