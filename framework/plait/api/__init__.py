"""The commands, as Python functions that also take tables."""
