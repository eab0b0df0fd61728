"""Small corpora, short runs and real processes for the tests."""

import json
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import plait
from plait.checks.fakes import build
from plait.config.compose import Request, compose
from plait.config.schema import DataConfig, TokenizerConfig
from plait.model.blueprint import choose_direction
from plait.sources.entries import joined
from plait.sources.shards import read_file
from plait.sources.table import Reading
from plait.tokenization.learning import learn_tokenizer

ROOT = Path(__file__).parent.parent
PLAIT = [sys.executable, "-m", "plait"]
TASKS = [
    *("lm", "mlm", "classification", "regression", "token_classification"),
    *("multi_label", "question_answering"),
]
SEARCH_TASKS = ["embedding", "reranking"]
QUICK = [
    "batch_size=8",
    "data.max_length=24",
    "loggers.tensorboard=null",
    "trainer.accelerator=cpu",
]
SMALL = [*QUICK, "encoder.hidden_size=32"]
STEADY = "encoder.dropout=0"  # whether a model this small learns in time would rest on its masks
TOPICS = {"animal": ["cat", "dog", "horse"], "food": ["rice", "soup", "bread"]}
FILLER = ["the", "a", "very", "small", "old", "is", "here", "today", "unbelievably"]


class Output(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]

    def refuses(self, *words):
        assert self.status == 2, self.err
        assert "Traceback" not in self.err
        assert [word for word in words if word not in self.err] == [], self.err
        return True


def sentences(count, seed=0):
    generator = random.Random(seed)
    for number in range(count):
        topic = list(TOPICS)[number % 2]
        words = generator.choices(FILLER, k=generator.randint(2, 9))
        words.insert(generator.randrange(len(words)), generator.choice(TOPICS[topic]))
        yield words, topic


def question_about(words, topic):
    """The longest contexts need several windows of 24 tokens."""
    answers = [word for word in words if word in TOPICS[topic]]
    context = " ".join(["the", "very"] * len(words) + words)
    return {"question": f"which {topic}", "context": context, "answers": answers}


def write_corpora(folder, sizes=(("train", 65), ("validation", 5), ("test", 1))):
    """65 rows leave a last batch of one, and the held-out sets are smaller than a batch."""
    files = {
        "lm": "txt",
        "mlm": "txt",
        "rtd": "txt",
        "classification": "csv",
        "regression": "tsv",
        "token_classification": "conll",
        "multi_label": "ndjson",
        "question_answering": "jsonl",
        "embedding": "pairs.csv",
        "reranking": "triples.csv",
    }
    for seed, (name, count) in enumerate(sizes):
        rows = list(sentences(count, seed))
        content = {
            "txt": [" ".join(words) + " ." for words, _ in rows],
            "csv": ["text,label", *(f"{' '.join(words)},{topic}" for words, topic in rows)],
            "tsv": [
                "sentence1\tsentence2\tscore",
                *(
                    f"{' '.join(words)}\t{topic}\t{100 * len(topic) + len(words)}"
                    for words, topic in rows
                ),
            ],
            "conll": [
                "".join(
                    f"{word}\t{f'B-{topic}' if word in TOPICS[topic] else 'O'}\n" for word in words
                )
                for words, topic in rows
            ],
        }
        content["ndjson"] = [
            json.dumps({"text": " ".join(words), "labels": [topic, *{"old"} & set(words)]})
            for words, topic in rows
        ]
        content["jsonl"] = [json.dumps(question_about(words, topic)) for words, topic in rows]
        texts = [" ".join(words) for words, _ in rows]
        pairs = [f"{' '.join(words[:3])} {topic},{' '.join(words)}" for words, topic in rows]
        content["pairs.csv"] = ["query,positive", *pairs]
        triples = [f"{pair},not {texts[number - 1]}" for number, pair in enumerate(pairs)]
        content["triples.csv"] = ["query,positive,negative", *triples]
        for kind, lines in content.items():
            (folder / f"{name}.{kind}").write_text("\n".join(lines) + "\n")
    return {
        task: [f"task={task}", *(f"data.{name}={folder / name}.{kind}" for name, _ in sizes)]
        for task, kind in files.items()
    }


def train(*overrides):
    sizes = QUICK if "encoder=pretrained" in overrides else SMALL
    length = [] if any("trainer.max_" in each for each in overrides) else ["trainer.max_steps=12"]
    return plait.train([*sizes, *length, *overrides])


def last_weights(run_dir):
    return torch.load(Path(run_dir, "checkpoints", "last.ckpt"), "cpu", weights_only=True)[
        "weights"
    ]


def assert_same(ours, theirs, tolerance=1e-4):
    """Predictions, whose numbers may be rounded differently."""
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(ours, list):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other, tolerance)
    elif isinstance(ours, float):
        assert ours == pytest.approx(theirs, tolerance / 100, tolerance)
    else:
        assert ours == theirs


def assert_same_weights(one, other, tolerance=0.0):
    torch.testing.assert_close(last_weights(one), last_weights(other), atol=tolerance, rtol=0)


def process(*arguments, **options):
    done = subprocess.run(
        [*PLAIT, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    return Output(done.returncode, done.stdout, done.stderr)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def seeded_examples(count):
    """Hypothesis's settings for a test that tries the same examples on every run."""
    from hypothesis import HealthCheck, settings  # which a GPU machine need not have

    return settings(
        derandomize=True,
        max_examples=count,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def reading(task="classification", **options):
    plugin = plait.tasks[task]
    columns = {name: options.pop(name) for name in plugin.fields if name in options}
    data = DataConfig(**options, columns=columns)
    return Reading(data, plugin.fields, plugin.group_by, arranger=plugin.arranger)


def read(path, task="classification", **options):
    """A file's rows as tuples of the fields that they have."""
    entries = joined(read_file(Path(path), reading(task, **options)))
    return [tuple(entry.row.values.values()) for entry in entries]


def row_for(task, number=0, **values):
    return plait.Row(task.fields, values, number)


def tokenizer_for(texts, name="word", **options):
    return learn_tokenizer(TokenizerConfig(name, **options), texts, sum(map(len, texts)))


def task_for(name, tokenizer, max_length=16, labels=(), **options):
    plugin, config = plait.tasks.configure({"name": name, **options})
    return plugin(config, plait.TaskSpec(tokenizer, tokenizer.vocab_size, max_length, labels))


def encoder_for(name, direction=plait.Direction.BIDIRECTIONAL, vocab_size=40, **options):
    torch.manual_seed(0)
    plugin, config = plait.encoders.configure({"name": name, "hidden_size": 32, **options})
    return plugin(config, plait.EncoderSpec(vocab_size, 256, direction)).eval()


class Operations(TorchDispatchMode):
    """Records each of torch's operators that runs, and the size of the largest result."""

    def __init__(self):
        super().__init__()
        self.used, self.largest = set(), 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        self.used.add(operator)
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.untyped_storage().nbytes())
        return result


def untrained_model(encoder, task, *overrides):
    """As `plait check` builds it."""
    config = compose(Request([f"encoder={encoder}", f"task={task}", *overrides]))
    return build(config, choose_direction(plait.encoders[encoder], plait.tasks[task]))
