"""ELECTRA's replaced-token detection (Clark et al., 2020)."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plait import (
    Batch,
    Direction,
    Encoder,
    EncoderSpec,
    Example,
    HeadKind,
    LinearHead,
    Metric,
    Records,
    TaskOutput,
    TaskSpec,
    VocabularyHead,
    encoders,
    require_positive,
    tasks,
)

from ._masking import RATES, SHAPE_ROWS, MaskingConfig, MaskingTask, positions_of, stacked
from ._packing import apart

LABELS = ("original", "replaced")


class Detector(LinearHead):
    frequencies: (
        Tensor  # of tokens in training. A saved model has no generator, and draws by these.
    )

    def __init__(self, encoder: Encoder, vocab_size: int) -> None:
        super().__init__(encoder, "rtd", len(LABELS))
        self.register_buffer("frequencies", torch.ones(vocab_size))


class Generator(nn.Module):
    """A narrow masked model that shares the encoder's token embeddings, if it has a table."""

    def __init__(self, encoder: Encoder, spec: TaskSpec, share: float) -> None:
        super().__init__()
        table, theirs = getattr(encoder, "embedding", None), getattr(encoder, "config", None)
        shared = table if isinstance(table, nn.Embedding) else None
        heads = math.ceil(encoder.hidden_size * share / 64)
        options = {
            "name": "electra",
            "hidden_size": heads * math.ceil(encoder.hidden_size * share / heads / 8) * 8,
            "num_heads": heads,
            "num_layers": getattr(theirs, "num_layers", 2),
            "embedding_size": shared.embedding_dim if shared else None,
            "max_positions": max(spec.max_length, 512),  # room for a branch with longer rows
            "dropout": getattr(theirs, "dropout", 0.0),
        }
        plugin: Any
        plugin, config = encoders.configure(options)
        sizes = spec.vocab_size, spec.max_length
        self.encoder = plugin(config, EncoderSpec(*sizes, Direction.BIDIRECTIONAL))
        self.encoder.embedding = shared or self.encoder.embedding
        self.head = VocabularyHead(self.encoder, "mlm", spec.vocab_size)

    def forward(self, batch: Batch) -> Tensor:
        """(masked positions, vocabulary)"""
        hidden = self.encoder.pick(batch.tokens, batch.targets["masked"])
        logits: Tensor = self.head(self.encoder, hidden)
        return logits


@tasks.register("rtd")
class ReplacedTokenDetection(MaskingTask):
    """A generator fills in masked tokens, and the encoder says of each token if it was replaced."""

    metrics = {
        "loss": Metric(higher_is_better=False),
        "accuracy": Metric(higher_is_better=True),
        "f1": Metric(higher_is_better=True),
    }
    head_kind = HeadKind.TOKEN
    training_options = (*RATES, "generator_size", "discriminator_weight")
    scoring_options = (
        *("evaluation_mask_probability", "generator_size", "discriminator_weight"),
        *("whole_word", *SHAPE_ROWS),
    )

    @dataclass
    class Config(MaskingConfig):
        generator_size: float = 0.25  # as a share of the encoder's width
        discriminator_weight: float = 50.0

        def __post_init__(self) -> None:
            super().__post_init__()
            require_positive("task.", self, "generator_size", "discriminator_weight")

    def __init__(self, config: Config, spec: TaskSpec) -> None:
        super().__init__(config, spec)
        self.log_frequencies = torch.zeros(spec.vocab_size)  # that a new generator starts from

    def draw(
        self, example: Example, generator: np.random.Generator, training: bool, progress: float
    ) -> Example:
        ids = np.array(example["ids"])
        masked = self.chosen(ids, example.get("starts"), generator, training, progress)
        drawn = {
            "masked": masked,
            "originals": ids[masked],
            "chances": generator.random(len(masked)),
        }
        drawn["judged"] = np.flatnonzero(~self.tokenizer.is_special[ids])
        ids[masked] = self.tokenizer.mask_id
        return example | drawn | {"ids": ids}

    def collate(self, examples: Sequence[Example]) -> Batch:
        tokens = apart(examples, self.tokenizer.pad_id)
        targets = {key: positions_of(tokens, examples, key) for key in ("masked", "judged")}
        targets["originals"] = stacked(examples, "originals")
        targets["chances"] = stacked(examples, "chances").float()
        counts = {"generator": len(targets["masked"]), "discriminator": len(targets["judged"])}
        return Batch(tokens, targets, dict(counts))

    def build_head(self, encoder: Encoder) -> nn.Module:
        return Detector(encoder, self.spec.vocab_size)

    def initialise(self, head: Detector, examples: Iterable[Example], new: bool) -> None:
        counts = np.full(self.spec.vocab_size, 0.5)
        for example in examples:
            np.add.at(counts, example["ids"], 1)
        counts[self.tokenizer.vocab_size :] = 0
        counts[np.flatnonzero(self.tokenizer.is_special)] = 0
        head.frequencies.copy_(torch.from_numpy(counts / counts.sum()))
        if new:
            rate = min(0.5, self.config.mask_probability)
            head.output.bias.data[1] = math.log(rate / (1 - rate))
        self.log_frequencies = head.frequencies.clamp(min=1e-9).log()

    def build_parts(self, encoder: Encoder) -> dict[str, nn.Module]:
        generator = Generator(encoder, self.spec, self.config.generator_size)
        generator.head.bias.data += self.log_frequencies
        return {"generator": generator}

    def loss_weights(self, progress: float) -> dict[str, float]:
        return {"discriminator": self.config.discriminator_weight}

    def forward(self, encoder: Encoder, head: Detector, batch: Batch) -> TaskOutput:
        targets, losses = batch.targets, {}
        if "generator" in self.parts:
            logits = self.parts["generator"](batch).to(head.frequencies.dtype)
            losses["generator"] = F.cross_entropy(logits, targets["originals"], reduction="sum")
            shares = logits.detach().masked_fill(head.frequencies == 0, -torch.inf).softmax(1)
        else:
            shares = head.frequencies
        guesses = _sampled(shares, targets["chances"])
        ids = batch.tokens.ids.flatten().index_copy(0, targets["masked"], guesses)
        is_wrong = (guesses != targets["originals"]).long()
        labels = torch.zeros_like(ids).index_copy(0, targets["masked"], is_wrong)[targets["judged"]]
        shown = batch.tokens._replace(ids=ids.view_as(batch.tokens.ids))
        verdicts = head(encoder.pick(shown, targets["judged"]))
        losses["discriminator"] = F.cross_entropy(verdicts, labels, reduction="sum")
        return TaskOutput(losses, {"replaced": labels.bool(), "flagged": verdicts.argmax(1).bool()})

    def score(self, head: Detector, records: Records, losses: dict[str, float]) -> dict[str, Any]:
        replaced, flagged = records["replaced"], records["flagged"]
        found, both = int((replaced & flagged).sum()), int(replaced.sum() + flagged.sum())
        return {
            "discriminator_loss": losses["discriminator"],
            "accuracy": (replaced == flagged).double().mean().item(),
            "baseline_accuracy": (~replaced).double().mean().item(),
            "f1": 2 * found / max(1, both),
            "tokens": len(replaced),
        }

    def remarks(self, scores: dict[str, Any]) -> list[str]:
        if "generator_loss" in scores:
            return []
        return ["With no generator, tokens were replaced by frequency, which is easier to detect."]

    def exported_config(self) -> dict[str, Any]:
        numbers = {label: number for number, label in enumerate(LABELS)}
        return {"id2label": dict(enumerate(LABELS)), "label2id": numbers}


def _sampled(shares: Tensor, chances: Tensor) -> Tensor:
    """A token for each number from 0 to 1 that `draw` has chosen.

    `shares` has a row of probabilities for each, or is one row for all.
    """
    bounds = shares.cumsum(-1)
    wanted = (chances[:, None] * bounds[..., -1:]).clamp(min=1e-30)
    return (bounds < wanted).sum(1)
