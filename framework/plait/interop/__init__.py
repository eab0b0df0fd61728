"""Other people's model formats, and opening a model of any format."""
