"""Graphiti, Zep's open-source engine."""
