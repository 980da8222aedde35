"""Zep Cloud, API version 4."""
