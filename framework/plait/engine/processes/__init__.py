"""Running on several processes: starting them, and letting them agree."""
