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
    Defaults,
    Direction,
    Encoder,
    Example,
    HeadKind,
    Metric,
    Records,
    Row,
    Survey,
    Task,
    TaskOutput,
    Tokens,
    VocabularyHead,
    require,
    require_positive,
    tasks,
)

from ._likelihood import Query, encoded, summed
from ._packing import apart, filled_rows, joined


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
        # From a packed text to others. A run chooses; a model that was saved without it does.
        attend_across: bool | None = None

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

    @classmethod
    def recipe(cls, survey: Survey) -> Defaults:
        across = survey.encoder.recurrent  # whose state runs on through the corpus
        return cls.defaults(survey.pretrained)._replace(options={"attend_across": across})

    @property
    def _runs_on(self) -> bool:
        return bool(self.config.pack) and self.config.attend_across is not False

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        texts = self.tokenizer.encode([text for row in rows for text in row.texts])
        end, length = self.tokenizer.end_id, self.spec.max_length
        streams = [[*ids, end] for ids in texts if ids]
        if self._runs_on:
            streams = [[token for stream in streams for token in stream]]
        examples = [
            {
                "ids": stream[start : start + length],
                "before": stream[start - 1] if start else end,
                "truncated": False,
            }
            for stream in streams
            for start in range(0, len(stream), length)
        ]
        if self._runs_on or not self.config.pack:
            yield from examples
            return
        for row in filled_rows(examples, length):
            yield joined(row, ["ids"]) | {"before": [each["before"] for each in row]}

    def collate(self, examples: Sequence[Example]) -> Batch:
        tokens = apart(examples, self.tokenizer.pad_id)
        tokens.ids.copy_(tokens.ids.roll(1, 1).masked_fill(~tokens.mask, self.tokenizer.pad_id))
        tokens.ids[:, 0] = torch.from_numpy(np.hstack([each["before"] for each in examples]))
        # One text's end is the next one's start, which is what a prompt will begin with.
        tokens.ids[tokens.ids == self.tokenizer.end_id] = self.tokenizer.start_id
        targets = torch.from_numpy(np.concatenate([each["ids"] for each in examples]))
        return Batch(tokens, {"next": targets}, {"token": len(targets)})

    def build_head(self, encoder: Encoder) -> nn.Module:
        return VocabularyHead(encoder, "lm", self.spec.vocab_size)

    def initialise(self, head: VocabularyHead, examples: Iterable[Example], new: bool) -> None:
        head.count(examples, [], new)

    def carries_state(self, encoder: Encoder) -> bool:
        return encoder.recurrent and self._runs_on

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

    def likelihoods(
        self, encoder: Encoder, head: VocabularyHead, rows: Sequence[Row]
    ) -> list[dict[str, Any]]:
        """Of every token and of the end. Past the model's length, each sees half of it or more."""

        def queries() -> Iterator[Query]:
            for number, text in encoded(self, rows):
                ids = [self.tokenizer.start_id, *text, self.tokenizer.end_id]
                length = len(ids) if encoder.recurrent else self.spec.max_length
                done = 0
                while done < len(ids) - 1:
                    stop = min(len(ids) - 1, done + length // 2 if done else length)
                    start = max(0, stop - length)
                    columns = range(done - start, stop - start)
                    yield Query(number, ids[start:stop], columns, ids[done + 1 : stop + 1])
                    done = stop

        return summed(self, encoder, head, queries(), len(rows))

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
