"""The Mem0 library: `Memory` and `AsyncMemory`."""
