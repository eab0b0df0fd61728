"""From a config to one frozen plan, and from the plan to a finished folder."""
