"""The optimiser step, and what surrounds it: scoring, checkpoints and processes."""
