"""Plait trains text encoders. This module is the whole public API.

A name is imported when it is first used, so that what needs no torch loads none.
"""

import ast
import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plait.api.training import evaluate, train
    from plait.api.using import encode, predict
    from plait.checks.runner import check
    from plait.console import say
    from plait.contract.adapter import Adapter
    from plait.contract.arranger import JUDGEMENT, Arrangement, Arranger, Column
    from plait.contract.batch import Batch, Records, TaskOutput
    from plait.contract.conversion import Conversion, KeyTable, Weights
    from plait.contract.encoder import Encoder, EncoderOutput
    from plait.contract.encoder_spec import Direction, EncoderSpec
    from plait.contract.field import Cell, Field, Fields
    from plait.contract.head_kind import HeadKind
    from plait.contract.optimizer import Optimizer, Schedule
    from plait.contract.pipeline import Network, Pipeline, pipelines
    from plait.contract.pooling import sentence_vectors
    from plait.contract.recipe import Defaults, Survey
    from plait.contract.registry import adapters, encoders, head_kind, optimizers, schedules, tasks
    from plait.contract.review import Chart, Section, Table
    from plait.contract.rows import Example, Row, windows_of
    from plait.contract.saved_lists import saved_list
    from plait.contract.sentence_recipe import POOLINGS, SentenceRecipe
    from plait.contract.task import Metric, Task, pipeline_of
    from plait.contract.task_spec import TaskSpec
    from plait.contract.texts import TEXTS, SecondText, Text
    from plait.contract.tokenizer import Tokenizer
    from plait.contract.tokens import Tokens
    from plait.contract.two_phases import TwoPhaseTask
    from plait.errors import (
        PlaitError,
        counted,
        listing,
        require,
        require_choice,
        require_positive,
        require_share,
    )
    from plait.fields import Label, Number, Tags, Words
    from plait.interop.loading import load
    from plait.model.model import Model, ModelOutput
    from plait.model.predictions import Predictions
    from plait.model.predictor import Predictor
    from plait.nn.attention import attend
    from plait.nn.conversion import TransformerConversion
    from plait.nn.dropout import dropout
    from plait.nn.heads import LinearHead, VocabularyHead
    from plait.nn.layers import Transform, linear
    from plait.nn.packing import Packing
    from plait.nn.products import project
    from plait.nn.transformer import Transformer, TransformerConfig, TransformerLayer
    from plait.plotting import figure, short
    from plait.run.results import Result, Scores

__all__ = [
    "JUDGEMENT", "POOLINGS", "TEXTS", "Adapter", "Arrangement", "Arranger", "Batch", "Cell",
    "Chart", "Column", "Conversion", "Defaults", "Direction", "Encoder", "EncoderOutput",
    "EncoderSpec", "Example", "Field", "Fields", "HeadKind", "KeyTable", "Label", "LinearHead",
    "Metric", "Model", "ModelOutput", "Network", "Number", "Optimizer", "Packing", "Pipeline",
    "PlaitError", "Predictions", "Predictor", "Records", "Result", "Row", "Schedule", "Scores",
    "SecondText", "Section", "SentenceRecipe", "Survey", "Table", "Tags", "Task", "TaskOutput",
    "TaskSpec", "Text", "Tokenizer", "Tokens", "Transform", "Transformer", "TransformerConfig",
    "TransformerConversion", "TransformerLayer", "TwoPhaseTask", "VocabularyHead", "Weights",
    "Words", "adapters", "attend", "check", "counted", "dropout", "encode", "encoders", "evaluate",
    "figure", "head_kind", "linear", "listing", "load", "optimizers", "pipeline_of", "pipelines",
    "predict", "project", "require", "require_choice", "require_positive", "require_share",
    "saved_list", "say", "schedules", "sentence_vectors", "short", "tasks", "train", "windows_of",
]  # fmt: skip

if not TYPE_CHECKING:
    _MODULES = {
        name.name: line.module
        for line in ast.walk(ast.parse(Path(__file__).read_bytes()))
        if isinstance(line, ast.ImportFrom) and line.module.startswith("plait.")
        for name in line.names
    }

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'plait' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(_MODULES[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
