"""pgvector."""

from .base import Backend


class Pgvector(Backend):
    lists_exactly = mem0_deletes_all = True
