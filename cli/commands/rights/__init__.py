"""The commands for the requests that are neither a whole erasure nor access."""
