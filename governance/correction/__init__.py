"""Correcting a memory, and finding and erasing the memories that a person chooses."""

from .chosen import FoundMemory as FoundMemory
from .chosen import find_memories as find_memories
from .chosen import forget_memories as forget_memories
from .procedure import correct as correct
from .resuming import finish_corrections as finish_corrections
