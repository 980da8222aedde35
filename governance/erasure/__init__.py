"""The erasure: its steps, what they observe, and the verdict."""
