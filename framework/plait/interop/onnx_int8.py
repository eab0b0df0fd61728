"""An encoder's graph with 8-bit weights, whose products quantise their inputs as they run.

ONNX Runtime's `quantize_dynamic` makes the same operators, but leaves twice the error: a few units
of a transformer are always large, and set the scale for all the others.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from plait.contract.rows import Example
from plait.interop.onnx_folder import INPUTS, as_feed

LEAST_TABLE = 1000  # rows of an embedding table that is worth quantising
LARGEST_WEIGHT = 63  # of 127, or sums overflow on processors without VNNI
OUTLIER = 4  # times the usual unit's size, from which a product's input is evened out
Array = NDArray[Any]


class _Rewriter:
    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.weights = {each.name: each for each in graph.initializer}
        for node in graph.node:  # equal tensors are stored once
            if node.op_type == "Identity" and node.input[0] in self.weights:
                self.weights[node.output[0]] = self.weights[node.input[0]]

    def read(self, name: str) -> Array:
        return np.asarray(numpy_helper.to_array(self.weights[name]))

    def store(self, name: str, values: Array) -> str:
        if name not in self.weights:
            self.weights[name] = numpy_helper.from_array(np.ascontiguousarray(values), name)
            self.graph.initializer.append(self.weights[name])
        return name

    def is_product(self, node: Any) -> bool:
        """The head's stay as they are, since scoring runs the head in torch."""
        is_linear = node.op_type in ("Gemm", "MatMul") and "/head/" not in node.name
        is_constant = is_linear and all(each in self.weights for each in node.input[1:])
        return is_constant and len(self.weights[node.input[1]].dims) == 2

    def is_lookup(self, node: Any) -> bool:
        table = self.weights.get(node.input[0]) if node.op_type == "Gather" else None
        return table is not None and len(table.dims) == 2 and table.dims[0] >= LEAST_TABLE

    def lookup(self, node: Any) -> list[Any]:
        """Each token's embedding has a scale of its own."""
        (table, ids), (output,) = node.input, node.output
        units, scales = _rounded(self.read(table), 127)
        steps = [f"{output}_{step}" for step in ("units", "scales", "float")]
        return [
            helper.make_node("Gather", [self.store(f"{table}_units", units), ids], steps[:1]),
            helper.make_node("Gather", [self.store(f"{table}_scales", scales), ids], steps[1:2]),
            helper.make_node("Cast", steps[:1], steps[2:], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", steps[1:], [output]),
        ]

    def product(self, node: Any, largest: Array, mean: Array) -> list[Any]:
        """`largest` and `mean` are of each unit of its input.

        Large units move half of their size into the weights (SmoothQuant; Xiao et al., 2023), and
        the bias takes back what rounding adds on average (Nagel et al., 2019).
        """
        source, name, *bias = node.input
        is_transposed = any(each.name == "transB" and each.i for each in node.attribute)
        weight = self.read(name) if is_transposed else self.read(name).T  # (outputs, inputs)
        excess = (largest / max(float(np.median(largest)), 1e-6)).clip(1).astype(np.float32)
        nodes = []
        if excess.max() > OUTLIER:
            factors = np.sqrt(excess)
            weight, mean = weight * factors, mean / factors
            inputs = [source, self.store(f"{name}_evening", 1 / factors)]
            source = f"{node.output[0]}_evened"
            nodes.append(helper.make_node("Mul", inputs, [source]))
        units, scales = _rounded(weight, LARGEST_WEIGHT)
        shift = (weight - units * scales) @ mean + (self.read(bias[0]) if bias else 0)
        inputs = [
            source,
            self.store(f"{name}_units", units.T),
            self.store(f"{name}_scales", scales[:, 0]),
            "",
            self.store(f"{node.output[0]}_bias", shift.astype(np.float32)),
        ]
        product = helper.make_node(
            "DynamicQuantizeMatMul", inputs, node.output, domain="com.microsoft"
        )
        return [*nodes, product]


def _rounded(rows: Array, largest: int) -> tuple[Array, Array]:
    scales = np.abs(rows).max(1, keepdims=True).clip(1e-12) / np.float32(largest)
    return np.round(rows / scales).astype(np.int8), scales


def _input_statistics(
    model: Any, products: Sequence[Any], examples: Sequence[Example]
) -> dict[str, tuple[Array, Array]]:
    """For each weight, the largest and the mean value of each unit that it multiplies."""
    names, count = [node.input[0] for node in products], len(model.graph.output)
    known = {each.name for each in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in set(names) - known)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    del model.graph.output[count:]
    seen = defaultdict(list)
    for example in examples if products else ():
        inputs = as_feed([example | {"columns": range(len(example["ids"]))}], 0)
        given = dict(zip(INPUTS, inputs, strict=True))
        found = session.run(names, {each.name: given[each.name] for each in session.get_inputs()})
        for node, values in zip(products, found, strict=True):
            rows = values.reshape(-1, values.shape[-1])
            seen[node.input[1]].append((np.abs(rows).max(0), rows.mean(0)))
    sides = {name: np.stack(each, 1) for name, each in seen.items()}
    return {name: (largest.max(0), means.mean(0)) for name, (largest, means) in sides.items()}


def quantise(path: Path, examples: Sequence[Example]) -> None:
    """In place. A few `examples` show what the products are given."""
    model = onnx.load(path)
    graph, rewriter = model.graph, _Rewriter(model.graph)
    statistics = _input_statistics(model, list(filter(rewriter.is_product, graph.node)), examples)
    nodes = []
    for node in graph.node:
        if rewriter.is_product(node):
            nodes += rewriter.product(node, *statistics[node.input[1]])
        else:
            nodes += rewriter.lookup(node) if rewriter.is_lookup(node) else [node]
    used = {name for node in nodes for name in node.input}
    kept = [each for each in graph.initializer if each.name in used]
    for field, members in (("node", nodes), ("initializer", kept)):
        graph.ClearField(field)
        getattr(graph, field).extend(members)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, path)
