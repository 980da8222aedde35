"""The write gate: every write is recorded before it is sent, and settled after."""
