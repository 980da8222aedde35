"""Correcting a memory, and finding and erasing the memories that a person chooses."""

from .chosen import FoundMemory, find_memories, forget_memories
from .procedure import correct
from .resuming import finish_corrections

__all__ = ["FoundMemory", "correct", "find_memories", "finish_corrections", "forget_memories"]
