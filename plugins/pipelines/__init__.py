"""What the tasks do before and after their networks. Nothing here imports torch."""
