import math
import random
import shutil
from collections import Counter

import numpy as np
import pytest
import torch

import plait
from helpers import task_for, tokenizer_for, train, write
from plait import Row, Tokens

WORDS = [f"w{number}" for number in range(400)]
TOKENIZER = tokenizer_for([*WORDS, "."])


def draws(task, example, count, training=True):
    return [task.draw(example, np.random.default_rng(seed), training, 0.0) for seed in range(count)]


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("name", ["lm", "mlm"])
def test_no_text_is_lost(name, pack):
    rows = [
        Row.of(" ".join(WORDS[:37])),
        Row.of(WORDS[37], WORDS[38]),
        Row.of(" ".join(WORDS[39:55])),
    ]
    examples = list(task_for(name, TOKENIZER, pack=pack).prepare(rows))
    ids = [token for each in examples for token in each["ids"] if not TOKENIZER.is_special[token]]
    assert TOKENIZER.decode(ids).split() == WORDS[:55]
    assert max(len(each["ids"]) for each in examples) == 16


def test_lm_predicts_each_first_token_from_the_start_token():
    task = task_for("lm", TOKENIZER, max_length=4)
    batch = task.collate(list(task.prepare([Row.of("w1 w2"), Row.of("w3 w4")])))
    assert (
        TOKENIZER.decode(batch.tokens.ids[batch.tokens.mask].tolist()) == "[CLS] w1 w2 [CLS] w3 w4"
    )
    assert TOKENIZER.decode(batch.targets["next"].tolist()) == "w1 w2 [SEP] w3 w4 [SEP]"


@pytest.mark.parametrize("whole_word", [False, True])
def test_masking_is_15_percent_and_80_10_10_and_spares_special_tokens(whole_word):
    task = task_for("mlm", TOKENIZER, 128, pack=True, whole_word=whole_word)
    (example,) = task.prepare(
        [Row.of(" ".join(WORDS[:50])), Row.of(" ".join(WORDS[50:100]) + " unseen")]
    )
    fates = Counter()
    for drawn in draws(task, example, 1000):
        assert not TOKENIZER.is_special[drawn["originals"]].any()
        for shown, hidden in zip(drawn["ids"][drawn["columns"]], drawn["originals"], strict=True):
            fates[
                "mask" if shown == TOKENIZER.mask_id else "same" if shown == hidden else "random"
            ] += 1
            assert shown == TOKENIZER.mask_id or not TOKENIZER.is_special[shown]
    assert fates.total() / 100_000 == pytest.approx(0.15, abs=0.004)
    assert [fates[fate] / fates.total() for fate in ("mask", "random", "same")] == pytest.approx(
        [0.8, 0.1, 0.1], abs=0.01
    )


def test_whole_words_are_masked_together_in_english_and_chinese():
    tokenizer = tokenizer_for(["我们喜欢北京 playing"], "wordpiece", vocab_size=1)
    task = task_for("mlm", tokenizer, 32, whole_word=True, mask_probability=0.1)
    (example,) = task.prepare([Row.of("我们喜欢北京 playing")])
    hidden = Counter(
        tokenizer.decode(each["originals"].tolist()) for each in draws(task, example, 500)
    )
    assert {text for text, _ in hidden.most_common(5)} == {"", "我们", "喜欢", "北京", "playing"}


def test_next_sentence_pairs_are_real_and_balanced():
    rows = [Row(plait.TEXTS, {"text": f"w{n} ."}, n, follows=n % 4 > 0) for n in range(41)]
    rows[-1] = rows[-1].changed(text="w99 .")
    task = task_for("mlm", TOKENIZER, 32, next_sentence=True, mask_probability=1e-9)
    *pairs, lone = task.prepare(rows)
    orders = []
    for drawn in (each for example in pairs for each in draws(task, example, 40)):
        first, second = (
            TOKENIZER.decode(drawn["ids"][drawn["segments"] == n].tolist()).split() for n in (0, 1)
        )
        assert (first[0], first[-1], second[-1]) == ("[CLS]", "[SEP]", "[SEP]")
        last, following = int(first[-3][1:]), int(second[0][1:])
        assert following == last + 1 if drawn["order"] == 0 else following // 4 != last // 4
        orders.append(drawn["order"])
    assert np.mean(orders) == pytest.approx(0.5, abs=0.15)
    assert task.collate(draws(task, pairs[0], 2) + draws(task, lone, 1)).counts == {
        "mlm": 0,
        "next_sentence": 2,
    }


@pytest.mark.parametrize("encoder", ["basic_rnn", "bert"])
def test_held_out_lm_loss_stays_at_chance_on_random_tokens(encoder):
    generator = random.Random(0)
    for name, lines in (("train", 30), ("validation", 3)):
        write(
            f"{name}.txt",
            "\n".join(" ".join(generator.choices(WORDS[:20], k=1000)) for _ in range(lines)),
        )
    run = train(
        f"encoder={encoder}",
        "task=lm",
        "tokenizer=word",
        "data.train=train.txt",
        "data.validation=validation.txt",
        "trainer.max_steps=150",
        "optim.lr=5e-3",
    )
    assert run.metrics["validation"]["tokens"] == 3003
    assert run.metrics["validation"]["loss"] == pytest.approx(math.log(20), abs=0.03)
    assert run.metrics["validation"]["baseline_loss"] == pytest.approx(math.log(20), abs=0.02)


def test_carried_state_scores_as_one_long_window(trained, cli, corpora):
    run = trained("basic_rnn", "lm")
    model = plait.load(run.run_dir, "cpu").model
    tokenizer, words = (
        model.task.tokenizer,
        random.Random(0).choices(["the", "cat", "soup"], k=16 * 48 - 1),
    )
    write("long.txt", " ".join(words))
    ids = torch.tensor(
        [tokenizer.start_id, *tokenizer.encode([" ".join(words)])[0], tokenizer.end_id]
    )
    hidden = model.encoder(Tokens.pad(ids[:-1].view(16, 48).tolist())).sequence_output.flatten(0, 1)
    expected = torch.nn.functional.cross_entropy(model.head(model.encoder, hidden), ids[1:])
    assert cli("evaluate", run.run_dir, "data.test=long.txt").lines[0]["loss"] == pytest.approx(
        expected.item(), rel=1e-5
    )


@pytest.mark.parametrize("encoder", ["lstm", "bert"])
def test_generation(encoder):
    write("count.txt", "one two three four five six\n" * 40)
    run = train(
        f"encoder={encoder}",
        "task=lm",
        "tokenizer=word",
        "data.train=count.txt",
        f"data.validation={shutil.copy('count.txt', 'copy.txt')}",
        "trainer.max_steps=80",
        "optim.lr=2e-2",
    )
    model = plait.load(run.run_dir)
    whole = {"text": "one two three four five six"}
    assert model.predict(["one two three", "", "one"]) == [whole] * 3
    assert model.predict("one", max_new_tokens=2) == [{"text": "one two three"}]
    assert model.predict("one", temperature=50, top_k=1) == [whole]
    hot = [model.predict(["one"] * 4, temperature=50, seed=seed) for seed in (1, 1, 2)]
    assert hot[0] == hot[1] != hot[2]
    assert (
        plait.load(run.run_dir, batch_size=1).predict(["one"] * 4, temperature=50, seed=1) == hot[0]
    )


def test_every_mask_of_a_long_text_is_answered(trained):
    model = plait.load(trained("bert", "mlm").run_dir)
    answers = model.predict(["[MASK] " + "cat " * 60 + "[MASK]", "no mask"], top_k=2)
    assert [[len(mask) for mask in each["masks"]] for each in answers] == [[2, 2], []]


@pytest.mark.parametrize(
    ("text", "ending"), [("unbelievably " * 30, " unbelievably"), ("好" * 200, "好")]
)
def test_a_long_sample_is_cut_between_words(text, ending):
    shown = task_for("mlm", tokenizer_for([text])).prompt(plait.Row.of(text)).text
    assert shown.endswith(ending)
    assert 50 < len(shown) < 80
