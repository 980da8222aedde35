"""The types of what the log holds: `entries`, and the `reports` inside a receipt's entry."""
