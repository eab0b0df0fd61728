"""Writing an ONNX folder, which appears only once it has been checked against its model."""

import importlib.util
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from plait.config.schema import Config
from plait.console import say
from plait.contract.head_kind import HeadKind
from plait.contract.task import Task, is_minimised, main_metric, pipeline_of, uses_pipeline
from plait.data.examples import Examples, prepare_examples
from plait.data.split import Split
from plait.engine.folder import RunFolder
from plait.engine.processes.world import World
from plait.engine.scoring import score
from plait.errors import counted, require
from plait.files import new_folder, require_new_folder, write_json, write_text
from plait.interop import onnx_folder as layout
from plait.interop.onnx_graph import READS_TOKENS, check_graph, write_graph
from plait.interop.onnx_scoring import open_for_scoring, scoring_tensors
from plait.interop.opening import open_model
from plait.model.model import Model
from plait.model.predictor import Predictor
from plait.model.weights import write_tensors
from plait.run.card import CARD, exported_card
from plait.run.evaluating import read_split, run_corpus
from plait.run.resuming import saved_config

MOST_BYTES = 2**31  # of a graph in one file
CLEAR_LOSS, LUCKY_ROWS = 0.01, 2  # a point, and what so many rows weigh in the score
BATCH_TOKENS = 2048
SAMPLE = 50  # examples from which quantising learns the sizes of the activations


def export_onnx(
    model: Model, name: str, revision: str | None, target: Path, int8: bool, config: Config
) -> None:
    """`config.data.test` may name the rows on which int8 is judged."""
    require(importlib.util.find_spec("onnx"), layout.INSTALL)
    _require_exportable(Predictor(model, name))
    require_new_folder(target)
    split = _held_out(Predictor(model, name), config) if int8 else None
    with new_folder(target.resolve()) as folder:
        facts = [_write_checked(model, folder)]
        say(facts[0])
        if split:
            facts.append(_quantised(model, name, folder, split, config))
        if split and not config.data.test and (earlier := _before_refit(name)):
            facts.append(f"This model has learned those rows, and {earlier.name}/ has not.")
            say(facts[-1])
            with tempfile.TemporaryDirectory() as scratch:
                scored = open_model(str(earlier))
                _write_checked(scored, Path(scratch))
                facts.append(_quantised(scored, name, Path(scratch), split, config, "For that, on"))
        form = "ONNX, with 8-bit weights" if int8 else "ONNX"
        write_text(folder / CARD, exported_card(model, name, revision, form, facts))


def _write_checked(model: Model, folder: Path) -> str:
    """Returns what the check found, as a sentence."""
    write_graph(model, folder / layout.GRAPH)
    difference = check_graph(model, folder / layout.GRAPH)
    write_json(folder / layout.DESCRIPTION, _description(model))
    write_text(folder / "tokenizer.json", model.tokenizer.definition)
    write_tensors(folder / layout.SCORING, scoring_tensors(model), {"format": "pt"})
    return f"In float32, the graph gave the model's outputs within {difference:.0e}."


def _before_refit(name: str) -> Path | None:
    """Rows that a model has learned by heart would hide a loss."""
    scored = RunFolder.of_model(name).scored_model
    return scored if scored.exists() and not scored.samefile(Path(name).expanduser()) else None


def _require_exportable(predictor: Predictor) -> None:
    model = predictor.model
    if model.head_kind is HeadKind.VECTOR or not model.blueprint.task:
        predictor.require_pooling()
    else:
        predictor.require_head()
        require(
            uses_pipeline(model.task)
            and model.head_kind
            and type(model.task).inputs is Task.inputs,
            f"The task {model.task.name} has no pipeline from one fixed output to its answers, so "
            "it cannot be exported to ONNX.",
        )
    size = 4 * sum(each.numel() for each in model.parameters())
    require(size < MOST_BYTES, f"This model takes {size / 1e9:.1f} GB, and a graph 2.1 at most.")


def _description(model: Model) -> dict[str, Any]:
    blueprint, interface = model.blueprint, model.interface
    has_pipeline = blueprint.task and uses_pipeline(model.task)
    pipeline = pipeline_of(model.task, model.head) if has_pipeline else None
    longest = blueprint.encoder.get("max_positions", blueprint.encoder_spec.max_length)
    untrained = [key for key in (*model.absent, *blueprint.untrained) if key.startswith("encoder.")]
    is_pooled_by_encoder = model.head_kind in (HeadKind.SEQUENCE, *READS_TOKENS)
    return {
        "format_version": layout.ONNX_VERSION,
        "model": blueprint.describe(),
        "kind": interface.kind,
        "pipeline": pipeline and pipeline.name,
        "head": {key: each.tolist() for key, each in pipeline.head.items()} if pipeline else {},
        "recipe": model.recipe and asdict(model.recipe),
        "takes_pairs": model.takes_pairs,
        "reads_windows": interface.reads_windows,
        "longest": None if model.encoder.recurrent else longest,
        "width": interface.width,
        "has_vectors": not is_pooled_by_encoder if model.recipe else not untrained,
    }


def _held_out(predictor: Predictor, config: Config) -> Split:
    require(predictor.model.blueprint.task, "--int8 needs a task, to see what the model loses.")
    if config.data.test:
        return read_split(predictor, config.data, "test")
    corpus = run_corpus(predictor.name)
    require(
        corpus,
        f"--int8 is judged on held-out rows, and those of {predictor.name} are not to be found. "
        "Name some, with data.test=FILE.",
    )
    assert corpus
    return corpus.splits["validation"]


def _scores(folder: Path, examples: Examples, config: Config) -> dict[str, Any]:
    config = Config(config.encoder, config.task, micro_batch_tokens=BATCH_TOKENS)
    return score(open_for_scoring(folder), examples, World(torch.device("cpu")), config).metrics


def _quantised(
    model: Model, name: str, folder: Path, split: Split, config: Config, lead: str = "On"
) -> str:
    """Returns the two scores, as a sentence."""
    from plait.interop.onnx_int8 import quantise  # which needs the extra

    examples = prepare_examples(split, model.task)
    before = _scores(folder, examples, config)
    quantise(
        folder / layout.GRAPH, examples.take(range(0, len(examples), 1 + len(examples) // SAMPLE))
    )
    after = _scores(folder, examples, config)
    run = RunFolder.of_model(name)
    chosen = saved_config(run).monitor if run.config.is_file() else None
    names = [chosen or main_metric(model.task), *model.task.metrics, "loss"]
    metric = next(each for each in names if before.get(each) is not None)
    own, other = before[metric], after[metric]
    shown = "undefined" if other is None else f"{other:.4f}"
    found = (
        f"{lead} {counted(split.rows, 'row')}, {metric} is {own:.4f} in float32 and {shown} in "
        "int8."
    )
    if is_minimised(model.task, metric):
        is_kept = other is not None and other - own <= 2 * CLEAR_LOSS * max(abs(own), 0.5)
    else:
        is_kept = other is not None and own - other <= CLEAR_LOSS + LUCKY_ROWS / split.rows
    require(is_kept, f"{found} That is a clear loss, so nothing was written. Leave --int8 out.")
    say(found)
    return found
