"""What the log says of a store's storage: its rebuilds, scrubs, seals and conversions."""
