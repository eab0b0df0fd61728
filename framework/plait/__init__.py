"""Plait trains text encoders. This module is the whole public API."""

from plait.checks.runner import check
from plait.contract.conversion import Conversion, KeyTable
from plait.contract.encoder import Direction, Encoder, EncoderOutput, EncoderSpec
from plait.contract.layers import Transform, VocabularyHead, dropout, linear
from plait.contract.products import project
from plait.contract.rows import Example, Row, Target
from plait.contract.task import Batch, Decoding, Task, TaskOutput, TaskSpec
from plait.contract.tokens import Tokens
from plait.errors import PlaitError, require, require_choice, require_positive, require_share
from plait.model.predictor import Predictor, load
from plait.registry import encoders, tasks
from plait.tokenization.tokenizer import Tokenizer
from plait.training.start import Result, train

__all__ = [
    "Batch", "Conversion", "Decoding", "Direction", "Encoder", "EncoderOutput", "EncoderSpec",
    "Example", "KeyTable", "PlaitError", "Predictor", "Result", "Row", "Target", "Task",
    "TaskOutput", "TaskSpec", "Tokenizer", "Tokens", "Transform", "VocabularyHead", "check",
    "dropout", "encoders", "linear", "load", "project", "require", "require_choice",
    "require_positive", "require_share", "tasks", "train",
]  # fmt: skip
