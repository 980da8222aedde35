"""The commands that look after a ledger and its keys: `keys`, `backup`, `migrate` and `sealing`."""
