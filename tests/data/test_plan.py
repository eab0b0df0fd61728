import itertools

import pytest

from helpers import reading, task_for, tokenizer_for, write
from plait import Row
from plait.data.corpus import load_corpus
from plait.data.mixing import Mixture
from plait.data.plan import BatchPlan
from plait.data.steps import Collator
from plait.data.stream import Stream


def test_an_epoch_visits_each_example_once_in_a_new_order():
    plan = BatchPlan(list, 10, 4, seed=0)
    epochs = [
        [n for step in range(start, start + 3) for n in plan.numbers(step)] for start in (0, 3)
    ]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(10))
    assert epochs[0] != epochs[1]
    assert (
        BatchPlan(list, 10, 4, seed=0).numbers(4)
        == plan.numbers(4)
        != BatchPlan(list, 10, 4, seed=1).numbers(4)
    )


def test_lanes_are_contiguous_and_lose_no_tail():
    plan = BatchPlan(list, 11, 3, seed=0, lanes=True)
    assert [plan.numbers(step) for step in range(5)] == [
        [0, 4, 8],
        [1, 5, 9],
        [2, 6, 10],
        [3, 7],
        [0, 4, 8],
    ]
    assert [plan[step].fresh for step in range(5)] == [True, False, False, False, True]


@pytest.mark.parametrize(("devices", "micro"), [(1, 2), (2, None), (3, 1), (9, None)])
def test_hardware_only_divides_a_steps_rows_and_masks(devices, micro):
    texts = [" ".join(f"w{word}" for word in range(length)) for length in range(5, 12)]
    task = task_for("mlm", tokenizer_for(texts), mask_probability=0.5)
    examples = list(task.prepare([Row.of(text) for text in texts]))
    plan = BatchPlan(lambda numbers: [examples[n] for n in numbers], 7, 7, seed=0)

    def rows(step, devices, micro):
        steps = [Collator(task, True, micro, rank, devices)(plan[step]) for rank in range(devices)]
        tokens = [batch.tokens for each in steps if not each.idle for batch in each.batches]
        return sorted(
            ids[:n].tolist()
            for each in tokens
            for ids, n in zip(each.ids, each.lengths, strict=True)
        )

    assert rows(0, devices, micro) == rows(0, 1, None) != rows(1, 1, None)


def test_a_stream_shuffles_uneven_shards_and_resumes_from_any_step():
    words = [f"w{number}" for number in range(200)]
    cuts = [0, 1, 3, 90, 91, 95, 100, 120, 121, 150, 200]
    for start, stop in itertools.pairwise(cuts):
        write(f"shards/{start}.txt", "\n".join(words[start:stop]))
    how = reading("lm", train="shards", streaming=True, shuffle_rows=25)
    corpus, tokenizer = load_corpus(how.data, how, 0), tokenizer_for(words)
    stream = Stream(corpus, task_for("mlm", tokenizer), 0, 1, corpus.kept_from_stream())
    mixture = Mixture([stream], [6], False, [3], {})
    steps = [select() for select in itertools.islice(mixture.steps_from({}), 60)]
    seen = [tokenizer.decode(each["ids"][1:-1]) for step in steps for each in step.examples]
    kept = set(words) - {row.text for row in corpus.splits["validation"]}
    assert len(kept) == 180
    assert sorted(seen[:180]) == sorted(seen[180:]) == sorted(kept)
    assert seen[:180] != seen[180:]
    for before, after in itertools.pairwise(steps):
        assert next(mixture.steps_from(before.position))() == after
