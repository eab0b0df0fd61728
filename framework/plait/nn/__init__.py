"""Building blocks for encoders and heads. All of them take the fast path."""
