"""From rows to cached examples, and from examples to the batches of each step."""
