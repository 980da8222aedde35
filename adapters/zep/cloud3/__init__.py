"""Zep Cloud, API version 3."""
