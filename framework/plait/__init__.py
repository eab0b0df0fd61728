"""Plait trains text encoders. This module is the whole public API."""

from plait.checks.runner import check
from plait.contract.conversion import Conversion, KeyTable
from plait.contract.encoder import Encoder, EncoderOutput
from plait.contract.encoder_spec import Direction, EncoderSpec
from plait.contract.registry import encoders, tasks
from plait.contract.rows import Example, Row, Target
from plait.contract.task import Batch, Decoding, Task, TaskOutput, TaskSpec
from plait.contract.tokenizer import Tokenizer
from plait.contract.tokens import Tokens
from plait.errors import PlaitError, require, require_choice, require_positive, require_share
from plait.interop.opening import load
from plait.model.predictor import Predictor
from plait.nn.attention import Packing, attend
from plait.nn.conversion import TransformerConversion
from plait.nn.heads import LinearHead, VocabularyHead
from plait.nn.layers import Transform, dropout, linear
from plait.nn.products import project
from plait.nn.transformer import Transformer, TransformerConfig, TransformerLayer
from plait.run.start import Result, train

__all__ = [
    "Batch",
    "Conversion",
    "Decoding",
    "Direction",
    "Encoder",
    "EncoderOutput",
    "EncoderSpec",
    "Example",
    "KeyTable",
    "LinearHead",
    "Packing",
    "PlaitError",
    "Predictor",
    "Result",
    "Row",
    "Target",
    "Task",
    "TaskOutput",
    "TaskSpec",
    "Tokenizer",
    "Tokens",
    "Transform",
    "Transformer",
    "TransformerConfig",
    "TransformerConversion",
    "TransformerLayer",
    "VocabularyHead",
    "attend",
    "check",
    "dropout",
    "encoders",
    "linear",
    "load",
    "project",
    "require",
    "require_choice",
    "require_positive",
    "require_share",
    "tasks",
    "train",
]  # fmt: skip
