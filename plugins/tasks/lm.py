"""Language modelling: predict each token from those before it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plait import (
    Batch,
    Direction,
    Encoder,
    Example,
    HeadKind,
    Metric,
    Records,
    Row,
    Task,
    TaskOutput,
    Tokens,
    VocabularyHead,
    require,
    require_positive,
    tasks,
)


@tasks.register("lm")
class LanguageModel(Task):
    """Next-token prediction. Every token of a text is scored, and so is its end."""

    metrics = {
        "loss": Metric(higher_is_better=False),
        "perplexity": Metric(higher_is_better=False),
        "accuracy": Metric(higher_is_better=True),
    }
    head_kind = HeadKind.VOCABULARY
    directions = (Direction.CAUSAL,)
    scores_tokens = True

    @dataclass
    class Config:
        pack: bool = True

    @dataclass
    class Options:
        max_new_tokens: int = field(default=40, metadata={"help": "40 unless set"})
        temperature: float | None = field(
            default=None, metadata={"help": "0, the default, is greedy"}
        )
        top_k: int | None = field(default=None, metadata={"help": "sample among so many"})
        seed: int = field(default=0, metadata={"help": "of the sampling"})

        def __post_init__(self) -> None:
            require_positive("", self, "max_new_tokens", "top_k")
            for name in ("temperature", "seed"):
                value = getattr(self, name)
                require((value or 0) >= 0, f"{name}={value} cannot be negative.")

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        texts = self.tokenizer.encode([text for row in rows for text in row.texts])
        end, length = self.tokenizer.end_id, self.spec.max_length
        streams = [[*ids, end] for ids in texts if ids]
        if self.config.pack:
            streams = [[token for stream in streams for token in stream]]
        for stream in streams:
            for start in range(0, len(stream), length):
                before = stream[start - 1] if start else end
                yield {"ids": stream[start : start + length], "before": before, "truncated": False}

    def collate(self, examples: Sequence[Example]) -> Batch:
        shifted = [[each["before"], *each["ids"][:-1]] for each in examples]
        tokens = Tokens.pad(shifted, self.tokenizer.pad_id)
        # One text's end is the next one's start, which is what a prompt will begin with.
        tokens.ids[tokens.ids == self.tokenizer.end_id] = self.tokenizer.start_id
        targets = torch.from_numpy(np.concatenate([each["ids"] for each in examples]))
        return Batch(tokens, {"next": targets}, {"token": len(targets)})

    def build_head(self, encoder: Encoder) -> nn.Module:
        return VocabularyHead(encoder, "lm", self.spec.vocab_size)

    def initialise(self, head: VocabularyHead, examples: Iterable[Example], new: bool) -> None:
        head.count(examples, [], new)

    def carries_state(self, encoder: Encoder) -> bool:
        return encoder.recurrent and bool(self.config.pack)

    def forward(self, encoder: Encoder, head: VocabularyHead, batch: Batch) -> TaskOutput:
        hidden, state = _outputs(encoder, batch.tokens, batch.tokens.real, batch.state)
        targets = batch.targets["next"]
        loss, guesses = head.loss(encoder, hidden, targets)
        return TaskOutput({"token": loss}, {"targets": targets, "guesses": guesses}, state)

    def score(
        self, head: VocabularyHead, records: Records, losses: dict[str, float]
    ) -> dict[str, Any]:
        return {
            "perplexity": math.exp(min(losses["token"], 700)),
            "accuracy": (records["guesses"] == records["targets"]).double().mean().item(),
            "tokens": len(records["targets"]),
            **head.baseline(records["targets"]),
        }

    def inputs(self, rows: Sequence[Row]) -> list[Example]:
        texts = self.tokenizer.encode([" ".join(row.texts) for row in rows])
        framed = [[self.tokenizer.start_id, *ids][: self.spec.max_length] for ids in texts]
        return [{"ids": ids, "segments": [0] * len(ids)} for ids in framed]

    def predict(
        self, encoder: Encoder, head: VocabularyHead, rows: Sequence[Row], options: Any
    ) -> list[dict[str, Any]]:
        require(all(row.text_pair is None for row in rows), "A prompt is one text, not a pair.")
        tokenizer = self.tokenizer
        prompts = tokenizer.encode([row.text for row in rows])
        texts = [[tokenizer.start_id, *ids] for ids in prompts]
        # A generator for each row, so that no text depends on the others in its batch.
        generators = [np.random.default_rng([options.seed, row.number]) for row in rows]
        banned = tokenizer.is_special.copy()
        banned[tokenizer.end_id] = False
        going, state = list(range(len(rows))), None
        for _ in range(options.max_new_tokens):
            # A state stands for all the earlier tokens. Without one, the window slides.
            start = -self.spec.max_length
            if encoder.recurrent:
                start = 0 if state is None else -1
            tokens = self.pad([{"ids": texts[row][start:]} for row in going], encoder)
            hidden, state = _outputs(encoder, tokens, tokens.ends, state)
            logits = head(encoder, hidden)[:, : len(banned)].cpu().double().numpy()
            logits[:, banned] = -np.inf
            chosen = [
                _choose(each, options, generators[row])
                for row, each in zip(going, logits, strict=True)
            ]
            kept = [place for place, token in enumerate(chosen) if token != tokenizer.end_id]
            for place in kept:
                texts[going[place]].append(chosen[place])
            going, state = [going[place] for place in kept], None if state is None else state[kept]
            if not going:
                break
        # The prompt is given back as typed, whatever the tokenizer made of it.
        added = [
            tokenizer.decode(text[1:])[len(tokenizer.decode(prompt)) :]
            for text, prompt in zip(texts, prompts, strict=True)
        ]
        return [{"text": row.text + more} for row, more in zip(rows, added, strict=True)]

    def prompt(self, row: Row) -> Row:
        words = row.text.split()
        return Row.of(" ".join(words[:3]) if len(words) > 3 else row.text.strip()[:8])

    def describe(self, prediction: dict[str, Any]) -> str:
        return str(prediction["text"])

    @classmethod
    def claims(cls, theirs: dict[str, Any], labels: list[str]) -> list[str] | None:
        return []


def _outputs(
    encoder: Encoder, tokens: Tokens, positions: Tensor, state: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    if not encoder.recurrent:
        return encoder.pick(tokens, positions), None
    output = encoder(tokens, state)
    return output.sequence_output.flatten(0, 1).index_select(0, positions), output.state


def _choose(logits: Any, options: Any, generator: np.random.Generator) -> int:
    temperature = options.temperature
    if temperature is None:  # top_k alone asks for sampling
        temperature = 1 if options.top_k else 0
    if temperature == 0:
        return int(logits.argmax())
    candidates = np.argsort(-logits, kind="stable")[: options.top_k]
    # Adding Gumbel noise and taking the largest draws from the softmax.
    noisy = logits[candidates] / temperature + generator.gumbel(size=len(candidates))
    return int(candidates[noisy.argmax()])
