"""Sweeps: a grid or a search, with a process and a run folder for each trial."""
