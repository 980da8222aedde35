"""The Mem0 Platform: `MemoryClient` and `AsyncMemoryClient`."""
