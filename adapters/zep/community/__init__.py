"""Zep Community Edition."""
