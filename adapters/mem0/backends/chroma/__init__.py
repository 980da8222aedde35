"""Chroma, embedded or as a server."""

from .backend import Chroma

__all__ = ["Chroma"]
