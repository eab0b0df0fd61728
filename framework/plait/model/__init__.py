"""An encoder with its head: building, saving, loading and using it."""
