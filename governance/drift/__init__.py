"""Baselines of what the stores hold, and the changes made since without Quietus."""
