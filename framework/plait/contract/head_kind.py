"""The kinds of head, by which a model is exported and run without knowing its task."""

from enum import StrEnum


class HeadKind(StrEnum):
    """What a head reads, and what it scores."""

    VOCABULARY = "vocabulary"  # head(encoder, sequence_output): every token, at each position
    SEQUENCE = "sequence"  # head(pooled_output): each label, or a number, for a row
    TOKEN = "token"  # head(sequence_output): each label, at each position
    SPAN = "span"  # head(sequence_output): a start and an end, at each position
    VECTOR = "vector"  # no head: the task's `sentence_recipe` makes a vector of each text
