"""transformers' heads, apart from their encoders.

Plait's heads are a transform and then one linear layer. A model of theirs becomes that transform
once its encoder and its last layer are taken out. Whether that gives their logits is tried on
random weights, so that a head which does anything more is left alone.
"""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from plait import HeadKind, KeyTable

from ._transformers_library import library

AUTO_CLASSES = {
    HeadKind.VOCABULARY: "AutoModelForMaskedLM",
    HeadKind.SEQUENCE: "AutoModelForSequenceClassification",
    HeadKind.TOKEN: "AutoModelForTokenClassification",
    HeadKind.SPAN: "AutoModelForQuestionAnswering",
}
_OUTPUTS = 2  # of the last layer, as many as a span's head has


class _Output(tuple[Tensor, Tensor]):
    """As any of their encoders returns it."""

    def __getattr__(self, name: str) -> Tensor | None:
        return {"last_hidden_state": self[0], "pooler_output": self[1]}.get(name)


class _PassOn(nn.Module):
    """Stands for the encoder. Its pooled output is the middle token, which no head takes itself."""

    def forward(
        self, input_ids: Any = None, *others: Any, inputs_embeds: Tensor, **options: Any
    ) -> _Output:
        options.pop("attention_mask", None)
        if any(isinstance(each, Tensor) for each in (*others, *options.values())):
            raise TypeError("This head changes what its encoder computes.")
        return _Output((inputs_embeds, inputs_embeds[:, inputs_embeds.shape[1] // 2]))


def _call(model: nn.Module, hidden: Tensor) -> Any:
    mask = hidden.new_ones(hidden.shape[:2], dtype=torch.long)
    return model(input_ids=mask, inputs_embeds=hidden, attention_mask=mask)


class TheirTransform(nn.Module):
    """(..., hidden) -> what their head's last layer reads."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, hidden: Tensor) -> Tensor:
        if not hidden.numel():  # their heads cannot all reshape nothing. The sum keeps the graph.
            return self.forward(hidden.sum(0, keepdim=True))[:0]
        logits: Tensor = _call(self.model, hidden.reshape(-1, 1, hidden.shape[-1])).logits
        return logits.reshape(*hidden.shape[:-1], -1)


class TheirHead(NamedTuple):
    class_name: str
    keys: KeyTable
    pooler: str | None  # what a sequence's head reads
    transform: TheirTransform | None  # with new weights


def their_head(config: Any, kind: HeadKind) -> TheirHead | None:
    """None if transformers has no such head for this model, or one that Plait's cannot equal."""
    try:
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
            head = _take_apart(config, kind)
    except Exception:  # another kind of head fails in any way, once parts of it are missing
        return None
    for module in head.transform.modules() if head and head.transform else ():
        _initialise(module)
    return head


def _take_apart(config: Any, kind: HeadKind) -> TheirHead | None:
    config = copy.deepcopy(config)
    config.num_labels = _OUTPUTS
    with torch.device("meta"):
        model = getattr(library(), AUTO_CLASSES[kind]).from_config(config)
    table = model.get_input_embeddings()
    setattr(model, model.base_model_prefix, _PassOn())
    # Of tied tensors' names, this has the one that is saved.
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    outputs = config.vocab_size if kind is HeadKind.VOCABULARY else _OUTPUTS
    *_, (place, last) = (
        (name, each)
        for name, each in model.named_modules()
        if isinstance(each, nn.Linear) and each.out_features == outputs
    )
    is_tied = last.weight is table.weight
    if last.in_features != (table.embedding_dim if is_tied else config.hidden_size) or (
        is_tied and not isinstance(table, nn.Embedding)
    ):
        return None
    ours = "" if kind is HeadKind.VOCABULARY else "output."
    keys: KeyTable = {f"{ours}bias": names[id(last.bias)]}
    if not is_tied:
        keys[f"{ours}weight"] = names[id(last.weight)]

    model.set_submodule(place, small := nn.Linear(last.in_features, _OUTPUTS))
    model.to_empty(device="cpu").eval()
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=parameter.shape[-1] ** -0.5)
    hidden = torch.randn(2, 5, config.hidden_size)
    output = _call(model, hidden)
    if kind is HeadKind.SPAN:
        expected = torch.stack([output.start_logits, output.end_logits], 2)
    else:
        expected = output.logits

    model.set_submodule(place, nn.Identity())
    _keep_only_what_is_used(model, expected)
    transform = TheirTransform(model) if list(model.parameters()) else None
    if transform:
        keys |= {f"transform.model.{name}": name for name, _ in model.named_parameters()}
    inputs: dict[str | None, Tensor] = {None: hidden}
    if kind is HeadKind.SEQUENCE:
        inputs = {"dense": hidden[:, 2], "cls": hidden[:, 0], "mean": hidden.mean(1)}
    for pooler, given in inputs.items():
        if torch.allclose(small(transform(given) if transform else given), expected, atol=1e-5):
            return TheirHead(type(model).__name__, keys, pooler, transform)
    return None


def _keep_only_what_is_used(model: nn.Module, logits: Tensor) -> None:
    logits.sum().backward()
    for module in list(model.modules()):
        for name, parameter in list(module.named_parameters(recurse=False)):
            if parameter.grad is None:
                setattr(module, name, None)
            parameter.grad = None
        for name, child in list(module.named_children()):
            if isinstance(child, nn.Dropout):  # Plait's head has its own
                setattr(module, name, nn.Identity())


def _initialise(module: nn.Module) -> None:
    for name, parameter in module.named_parameters(recurse=False):
        if parameter.ndim > 1:
            nn.init.normal_(parameter, std=0.02)
        else:  # a bias, or a norm's scale
            nn.init.constant_(parameter, 0 if name == "bias" else 1)
