"""The built-in plugins. A file dropped anywhere in this folder is found too."""
