"""The root config, presets and recipes."""
