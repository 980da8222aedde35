"""The ledger's own keys, and the cryptography that uses them."""
