"""An ONNX folder, which ONNX Runtime runs through the task's own pipeline. No torch."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.contract.head_kind import HeadKind
from plait.contract.pipeline import Network, in_batches, pipelines
from plait.contract.rows import Example, Row
from plait.contract.sentence_recipe import SentenceRecipe
from plait.contract.task_spec import TaskSpec
from plait.contract.texts import TEXTS
from plait.contract.tokenizer import SpecialTokens, Tokenizer
from plait.errors import PlaitError, require
from plait.files import read_json
from plait.model.answering import Answerer
from plait.model.interface import Interface

ONNX_VERSION = 1
GRAPH, DESCRIPTION, SCORING = "model.onnx", "onnx.json", "scoring.safetensors"
INPUTS = ("input_ids", "attention_mask", "token_type_ids", "positions")
INSTALL = "ONNX needs an extra: pip install '.[onnx]'."
LEAST_FILL = 0.85  # a graph works on the padding too, so a shorter text starts another batch


def is_onnx_folder(name: str | Path) -> bool:
    return os.path.isfile(os.path.join(os.path.expanduser(name), DESCRIPTION))  # noqa: PTH111, PTH113, PTH118 (Path raises on odd names)


def as_feed(examples: Sequence[Example], pad_id: int) -> tuple[NDArray[np.int64], ...]:
    """An array for each of INPUTS."""
    time = max(len(each["ids"]) for each in examples)
    ids, mask, segments = np.zeros((3, len(examples), time), np.int64)
    ids += pad_id
    positions: list[int] = []
    for row, each in enumerate(examples):
        length = len(each["ids"])
        ids[row, :length], mask[row, :length] = each["ids"], 1
        segments[row, :length] = each.get("segments", 0)
        positions += [row * time + column for column in each.get("columns", ())]
    return ids, mask, segments, np.array(positions, np.int64)


class Graph:
    def __init__(self, path: Path, device: str | None = None) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise PlaitError(INSTALL) from None
        provider = f"{(device or 'cpu').upper()}ExecutionProvider"
        require(
            provider in onnxruntime.get_available_providers(),
            f"This ONNX Runtime cannot use the device {device}. For CUDA, install onnxruntime-gpu.",
        )
        require(path.is_file(), f"{path} is missing. Copy the whole folder again.")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
        try:
            self.session = onnxruntime.InferenceSession(path, options, providers=[provider])
        except Exception as error:  # its errors have no base class of their own
            raise PlaitError(f"{path} could not be loaded ({error}). Export it again.") from None
        self.inputs = [each.name for each in self.session.get_inputs()]  # only those that it reads
        self.outputs = [each.name for each in self.session.get_outputs()]

    def run(self, names: Sequence[str], *inputs: NDArray[np.int64]) -> list[NDArray[Any]]:
        given = dict(zip(INPUTS, inputs, strict=True))
        return list(self.session.run(list(names), {name: given[name] for name in self.inputs}))

    def network(self, output: str, pad_id: int, batch_size: int) -> Network:
        def run(examples: list[Example]) -> NDArray[Any]:
            return self.run([output], *as_feed(examples, pad_id))[0]

        return in_batches(run, batch_size, LEAST_FILL)


def read_description(folder: Path, max_length: int | None, windows: bool | None) -> dict[str, Any]:
    """The content of onnx.json, with another length, or with longer inputs read another way."""
    described: dict[str, Any] = read_json(folder / DESCRIPTION)
    require(
        described.get("format_version") in range(1, ONNX_VERSION + 1),
        f"{folder / DESCRIPTION} has format version {described.get('format_version')}, and this "
        f"Plait reads up to version {ONNX_VERSION}. Upgrade Plait.",
    )
    model, most = described["model"], described["longest"]
    if max_length is not None:
        require(
            5 <= max_length <= (most or max_length),
            f"A maximum length of {max_length} is impossible: it is from 5 to the encoder's "
            f"{most or 'unlimited'} positions.",
        )
        model["inherited_length"] = max(model["inherited_length"], model["max_length"])
        model["max_length"] = max_length
    if windows is not None:
        require(described["reads_windows"], "This model's task does not take data.windows.")
        model["windows"] = windows
    return described


def read_tokenizer(folder: Path) -> str:
    path = folder / "tokenizer.json"
    read_json(path)  # for its refusals
    return path.read_text(encoding="utf-8")


class OnnxPredictor(Answerer):
    """Its vectors are NumPy arrays, and `encode` gives no `sequence_output`."""

    def __init__(
        self,
        name: str,
        device: str | None = None,
        batch_size: int = 32,
        pairs: bool | None = None,
        max_length: int | None = None,
        windows: bool | None = None,
    ) -> None:
        folder = Path(name).expanduser()
        self.described = described = read_description(folder, max_length, windows)
        model = described["model"]
        tokenizer = Tokenizer(read_tokenizer(folder), SpecialTokens(**model["special_tokens"]))
        others = {field: tuple(each) for field, each in model["other_labels"].items()}
        spec = TaskSpec(tokenizer, model["vocab_size"], model["max_length"], tuple(model["labels"]))
        spec = replace(spec, other_labels=others, windows=model["windows"])
        self.pipeline = None
        if described["pipeline"]:
            head = {key: np.array(each, np.float32) for key, each in described["head"].items()}
            self.pipeline = pipelines[described["pipeline"]](model["task"], spec, head)
        interface = Interface(
            task=(model["task"] or {}).get("name"),
            kind=described["kind"] and HeadKind(described["kind"]),
            fields=self.pipeline.fields if self.pipeline else TEXTS,
            options=self.pipeline.Options if self.pipeline else object,
            spec=spec,
            columns=model["columns"],
            recipe=described["recipe"] and SentenceRecipe(**described["recipe"]),
            reads_windows=described["reads_windows"],
            width=described["width"],
        )
        pairs = described["takes_pairs"] if pairs is None else pairs
        super().__init__(interface, name, batch_size, pairs)
        self.graph = Graph(folder / GRAPH, device)

    def _network(self, output: str) -> Network:
        return self.graph.network(output, self.interface.spec.tokenizer.pad_id, self.batch_size)

    def _answer(self, rows: list[Row], options: Any) -> list[dict[str, Any]]:
        assert self.pipeline
        return self.pipeline.predict(rows, self._network("logits"), options)

    def _vector_network(self) -> Network:
        return self._network("pooled_output")

    def require_pooling(self) -> None:
        require(
            self.described["has_vectors"],
            f"No task trained the pooler of {self.name}, so its vectors would be random.",
        )
