"""An ONNX folder as a Model, for scoring: its graph is the encoder, under the task's own head."""

from pathlib import Path

import torch
from torch import Tensor, nn

from plait.contract.encoder import Encoder, EncoderOutput
from plait.contract.head_kind import HeadKind
from plait.contract.tokens import Tokens
from plait.interop.onnx_folder import GRAPH, SCORING, Graph, read_description, read_tokenizer
from plait.model.blueprint import Blueprint
from plait.model.model import Model
from plait.model.weights import load_strictly, read_tensors


class GraphEncoder(Encoder):
    def __init__(self, graph: Graph, original: Encoder, keeps_table: bool) -> None:
        super().__init__()
        self.graph, self.hidden_size = graph, original.hidden_size
        self.anchor = nn.Parameter(torch.zeros(0))  # by which a device is known
        self.embedding = getattr(original, "embedding", None) if keeps_table else None

    def select(self, tokens: Tokens, positions: Tensor) -> EncoderOutput:
        names = [name for name in EncoderOutput._fields if name in self.graph.outputs]
        inputs = (each.long().cpu().numpy() for each in (*tokens[:3], positions))
        *hidden, pooled = (
            torch.from_numpy(n).to(positions.device) for n in self.graph.run(names, *inputs)
        )
        return EncoderOutput(hidden[0] if hidden else pooled[:0], pooled)


def scoring_tensors(model: Model) -> dict[str, Tensor]:
    """The head, and an embedding table that it is tied to."""
    tensors = {key: each for key, each in model.weights().items() if key.startswith("head.")}
    table = getattr(model.encoder, "embedding", None)
    if model.head_kind is HeadKind.VOCABULARY and table is not None:
        tensors |= table.state_dict(prefix="encoder.embedding.")
    return tensors


def open_for_scoring(
    folder: Path, max_length: int | None = None, windows: bool | None = None
) -> Model:
    folder = folder.expanduser()
    described = read_description(folder, max_length, windows)
    model = Model(Blueprint.restore(described["model"], read_tokenizer(folder), folder))
    model.takes_pairs = described["takes_pairs"]
    model.encoder = GraphEncoder(
        Graph(folder / GRAPH), model.encoder, model.head_kind is HeadKind.VOCABULARY
    )
    load_strictly(model, read_tensors(folder / SCORING)[0], folder, may_lack=("encoder.anchor",))
    if model.head_kind is HeadKind.VECTOR:  # the graph has done the pooling
        model.task.represent = lambda encoder, head, tokens: encoder.pool(tokens)  # type: ignore[attr-defined]
    return model.eval()
