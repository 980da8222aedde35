"""Stateful simulators of the services that cannot run here."""
