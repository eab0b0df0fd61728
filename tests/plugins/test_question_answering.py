import json
from collections import namedtuple

import datasets
import pytest
import torch
from torchmetrics.functional.text import squad

import plait
from helpers import encoder_for, read, reading, row_for, task_for, tokenizer_for, train, write
from plait.data.corpus import load_corpus
from plait_plugins.tasks.question_answering import agreement

TASK = "question_answering"
CONTEXT = "The scat of a cat, and a cat. 猫在花园里。"
QUESTIONS = [("Which pet?", "cat", 25), ("猫在哪里？", "花园", 32), ("Which car?", None, None)]
ROWS = [
    (question, CONTEXT, [{"text": text, "start": start}] if text else [])
    for question, text, start in QUESTIONS
]
QAS = [
    {
        "id": question,
        "question": question,
        "answers": [{"answer_start": start, "text": text}] if text else [],
        "is_impossible": not text,
    }
    for question, text, start in QUESTIONS
]
SQUAD = {
    "version": "v2.0",
    "data": [{"title": "t", "paragraphs": [{"context": CONTEXT, "qas": QAS}]}],
}
FLAT = datasets.Dataset.from_list(
    [
        {
            "question": question,
            "context": CONTEXT,
            "answers": {"text": [text] if text else [], "answer_start": [start] if text else []},
        }
        for question, text, start in QUESTIONS
    ]
)


def table(*rows):
    cells = ["\t".join(str(each) if each is not None else "" for each in row) for row in rows]
    return write("a.tsv", "\n".join(["Question\tPassage\tAnswer\tanswer_start", *cells]))


def test_every_form_gives_the_same_rows():
    FLAT.to_json("a.jsonl"), FLAT.to_parquet("a.parquet"), FLAT.to_csv("a.csv")
    write("line.json", json.dumps(SQUAD))
    write("indented.json", json.dumps(SQUAD, indent=2, ensure_ascii=False))
    table(*((question, CONTEXT, text, start) for question, text, start in QUESTIONS))
    for name in ("a.jsonl", "a.parquet", "a.csv", "line.json", "indented.json", "a.tsv"):
        assert read(name, TASK) == ROWS, name


def test_a_document_on_one_line_may_be_longer_than_a_line_of_json_lines(monkeypatch):
    monkeypatch.setattr("plait.sources.decoding.CELL_LIMIT", 100_000)
    text = json.dumps({"data": SQUAD["data"] * 400})
    end = text.rindex("}", 0, 2**17)
    padded = text.replace("{", "{" + " " * (2**17 - 1 - end), 1)  # a block of it ends in }
    assert len(read(write("a.json", padded), TASK)) == 1200


def test_an_offset_that_misses_is_mended_and_counted(cli):
    table(*(("Which?", CONTEXT, "cat", start) for start in (25, 23, "inf", 999, None)))
    output = cli("data", f"task={TASK}", "data.train=a.tsv")
    assert [line["answers"][0]["start"] for line in output.lines] == [25, 25, 14, 25, 14]
    assert "3 rows with an offset that missed its answer, and was mended" in output.err
    assert "1 row with no offset for an answer that recurs" in output.err
    table(("Which?", CONTEXT, "cat", 25), ("Which?", CONTEXT, "dog", 4))
    assert cli("data", f"task={TASK}", "data.train=a.tsv").refuses("line 3", "'dog' does not occur")


def test_an_impossible_question_has_no_answer_however_that_is_spelled(cli):
    header = "question,context,answer,is_impossible\n"
    write(
        "a.csv", header + "".join(f"Who?,Ann,Ann,{each}\n" for each in ("1.0", "Y", "TRUE", "0.0"))
    )
    assert [len(answers) for *_, answers in read("a.csv", TASK)] == [0, 0, 0, 1]
    write("a.csv", header + "Who?,Ann,Ann,perhaps\n")
    assert cli("data", f"task={TASK}", "data.train=a.csv").refuses("line 2", "perhaps")


def test_any_fields_column_can_be_chosen(cli):
    write("a.csv", "q,body,reply\nWho?,It is Ann,Ann\n")
    command = "data", f"task={TASK}", "data.train=a.csv"
    assert cli(*command).refuses("data.question")
    (line,) = cli(*command, "data.question=q", "data.context=body", "data.answers=2").lines
    assert line == {
        "question": "Who?",
        "context": "It is Ann",
        "answers": [{"text": "Ann", "start": 6}],
    }
    assert cli(*command, "data.question=q", "data.context=body").refuses("data.answers")
    assert cli(*command, "data.label=reply").refuses("no field label", "data.answers")
    assert cli(*command, "data.contxt=body").refuses("data.context")


def test_a_contexts_questions_are_held_out_together():
    path = table(*((f"Which {n}?", f"Text {n % 20}", "Text", 0) for n in range(100)))
    how = reading(TASK, train=str(path))
    train_side, held = load_corpus(how.data, how, 0).splits.values()
    assert held.rows == 10
    assert not {row.context for row in held} & {row.context for row in train_side}


@pytest.mark.parametrize(
    "answer", ["The Cat!", "a  cat sat", "", "the", "cat-cat cat", "“cat”", "dog", "an ant's"]
)
@pytest.mark.parametrize("truths", [["cat"], ["the cat sat down", "cat cat"], ["ants"], []])
def test_english_is_scored_as_torchmetrics_scores_squad(answer, truths):
    target = {"id": "1", "answers": {"text": truths or [""], "answer_start": [0]}}
    found = squad({"id": "1", "prediction_text": answer}, target)
    expected = [found[name].item() / 100 for name in ("f1", "exact_match")]
    assert agreement(answer, truths, "What does 猫 mean?") == pytest.approx(expected)


def test_chinese_is_scored_by_characters():
    assert agreement("在花园里。", ["花园"], "猫在哪里？") == pytest.approx((2 / 3, 0))
    assert agreement("《NFL 联盟》", ["nfl联盟"], "NFL 是什么？") == (1, 1)


@pytest.mark.parametrize("kind", ["wordpiece", "bpe", "char"])
def test_every_answer_comes_back_from_some_window(kind):
    words = [f"w{n}" for n in range(40)] + ["花园"]
    context = "  ".join(words)
    task = task_for(TASK, tokenizer_for([context, "?"], kind), 24, overlap=8)
    rows = [
        row_for(task, n, question="?", context=context, answers=[{"text": word, "start": start}])
        for n, word in enumerate(words)
        for start in [f"{context} ".index(f"{word} ")]
    ]
    examples = list(task.prepare(rows))
    assert len(examples) > 2 * len(rows)
    assert max(len(each["ids"]) for each in examples) == 24
    assert not any(each["truncated"] for each in examples)
    batch = task.collate(examples[::-1])
    sure = torch.full((len(examples), 24, 2), -9.0).scatter(1, batch.targets["span"][:, None], 0)
    kept = {key: batch.targets[key] for key in ("row", "candidates")}
    records = plait.Records(task._best_spans(sure, batch) | kept, rows)
    head = task.build_head(encoder_for("bert"))
    head.abstains.fill_(1)
    assert task.score(head, records, {})["exact_match"] == 1


def test_the_best_span_and_the_loss_equal_a_plain_search():
    tokenizer, encoder = tokenizer_for(["a b c d ?"]), encoder_for("bert")
    task = task_for(TASK, tokenizer, 32, max_answer_tokens=3)
    head, answers = task.build_head(encoder).eval(), [{"text": "b c", "start": 2}]
    contexts = ["a b c d " * size for size in (1, 4, 6)]
    rows = [row_for(task, question="? ?", context=each, answers=answers) for each in contexts]
    examples = list(task.prepare(rows))
    output, loss = task.forward(encoder, head, task.collate(examples)), 0
    for number, example in enumerate(examples):
        logits = head(encoder(task.pad([example])).sequence_output)[0]
        starts, ends = torch.cat([logits[:1], logits[4:-1]]).log_softmax(0).T
        size = len(starts)
        spans = [(a, b) for a in range(1, size) for b in range(a, min(a + 3, size))]
        first, last = max(spans, key=lambda span: starts[span[0]] + ends[span[1]])
        assert [output.records[key][number] for key in ("first", "last")] == [first - 1, last - 1]
        loss -= (starts[2] + ends[3]) / 2
    torch.testing.assert_close(output.losses["span"], loss)


def test_it_learns_and_answers_from_anywhere_in_a_long_context(trained, cli):
    run = trained("bert", TASK, "trainer.max_steps=100", "optim.lr=4e-3").run_dir
    context = "the very " * 30 + "old  Horse is here " + "the very " * 30
    (found,) = plait.load(run).predict([{"question": "which animal", "context": context}])
    assert (found["answer"], context[found["start"] : found["end"]]) == ("Horse", "Horse")
    assert cli("predict", run, "which animal", context).lines == [found]
    named = namedtuple("Named", "context question")(context, "which animal")
    assert plait.load(run).predict([named]) == [found]
    write("a.txt", f"which animal\t{context}\n")
    assert cli("predict", run, "--input=a.txt").lines == [found]
    write("a.json", json.dumps(SQUAD))
    assert len(cli("predict", run, "--input=a.json").lines) == 3
    assert cli("predict", run, "which animal", "").lines[0]["answer"] == ""
    assert cli("predict", run, "which animal").refuses("question, then context")
    with pytest.raises(plait.PlaitError, match="a question and a context"):
        plait.load(run).predict("which animal")


def test_only_a_model_that_has_seen_no_answer_gives_none(cli):
    rows = [("which", f"the {word} is here {n}", word) for n in range(30) for word in ("cat", "")]
    table(*rows)
    run = train(f"task={TASK}", "data.train=a.tsv", "trainer.max_steps=60", "optim.lr=4e-3")
    scores = run.metrics["validation"]
    assert (scores["has_answer_f1"], scores["no_answer_accuracy"]) == (1, 1)
    assert cli("export", run.run_dir, "out").status == 0
    for model in (run.run_dir, "out"):
        assert cli("predict", model, "which", "the is here 3").lines[0]["answer"] == ""
    assert cli("predict", "out", "which", "the is here 3", "--allow-empty=false").lines[0]["answer"]
