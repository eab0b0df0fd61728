"""A tagger cuts raw text as its training was cut, and reads a long one in windows."""

import itertools
import json
import unicodedata

import numpy as np
import pytest
import torch

import plait
from helpers import encoder_for, read, row_for, task_for, tokenizer_for, train, write
from plait.contract.task import main_metric
from plait_plugins.pipelines._cutting import USUAL, cut, learn_habits, sentence_starts
from plait_plugins.pipelines._tag_sequences import marginals
from plait_plugins.pipelines._windows import windows

TASK = "token_classification"


def words_of(text, habits=USUAL):
    return [text[start:end] for start, end in cut(text, habits)]


@pytest.mark.parametrize(
    "words",
    [
        unicodedata.normalize("NFD", "José|Müller|한국어"),
        "राम|दिल्ली|में|है|।",
        "👩‍👩‍👧|🇳🇴|USB20",
        "می‌خواهم|co\u00adop",
    ],
)
def test_a_character_keeps_its_marks(words):
    assert words_of(words.replace("|", " \u200b")) == words.split("|")


def test_a_model_whose_training_is_unknown_cuts_as_bert_does():
    text = "@London's #Paris_2, co-op 北京USB20!"
    split = tokenizer_for([text], "wordpiece", lowercase=False).backend
    expected = split.pre_tokenizer.pre_tokenize_str(split.normalizer.normalize_str(text))
    assert words_of(text) == [word for word, _ in expected]


@pytest.mark.parametrize(
    ("training", "text", "words"),
    [
        ("我 在 北 京", "买USB20了", "买|U|S|B|2|0|了"),
        ("买 i P a d 2 0", "买USB20了", "买|U|S|B|2|0|了"),
        ("买 了 iPad 20", "买USB20了", "买|USB20|了"),
        ("买 i P a d 2020", "USB20", "U|S|B|20"),
        ("我们 在 北京 工作", "他们去上海了", "他们|去|上海|了"),
        ("我们 在 北京 工作", "张三在北京", "张|三|在|北京"),
        ("나는 서울에서 일한다", "부산에서 3일", "부산에서|3일"),
        ("plan a b c d e", "USB20", "USB20"),
        ("Ann met Bob", "@London, #Paris 2x", "@|London|,|#|Paris|2x"),
        ("@ann likes #tea http://a.b/c", "@Lo_n, www.d.e/f. #P", "@Lo_n|,|www.d.e/f|.|#P"),
        ("Ann 's co-op did n't", "Bob's e-mail isn't", "Bob|'s|e-mail|is|n't"),
        ("Ann's co - op didn't", "Bob's e-mail isn't", "Bob's|e|-|mail|isn't"),
        ("Ann ' s didn ' t", "Bob's isn't", "Bob|'|s|isn|'|t"),
        ("Mr. Li of the U.S. paid 1.5 ...", "Dr. U.K. 3,000... ok.", "Dr.|U.K.|3,000|...|ok|."),
    ],
)
def test_raw_text_is_cut_as_training_was(training, text, words):
    assert words_of(text, learn_habits([training.split()])) == words.split("|")


def test_a_space_is_a_word_only_where_characters_are():
    assert words_of("a b", learn_habits([list("new york")])) == ["a", " ", "b"]
    assert words_of("a b", learn_habits([["new", " ", "york"]])) == ["a", "b"]


def tagger(sentences, paired=True):
    """A model that has learned sentences like `Ann/PER sings`, alone and in pairs."""
    rows = [[(*word.split("/"), "O")[:2] for word in each.split()] for each in sentences]
    pairs = [one + other for one, other in itertools.product(rows, rows) if paired] + rows
    records = [{"tokens": [w for w, _ in each], "tags": [t for _, t in each]} for each in pairs]
    write("a.jsonl", "\n".join(map(json.dumps, records)))
    write("b.jsonl", "\n".join(map(json.dumps, records)))
    files = "data.train=a.jsonl", "data.validation=b.jsonl", "run_dir=run"
    run = train(f"task={TASK}", *files, "trainer.max_steps=80", "optim.lr=5e-3")
    assert run.metrics["validation"]["f1"] == 1
    return plait.load(run.run_dir)


def found(model, text):
    return [(each["text"], each["label"]) for each in model.predict([text])[0]["entities"]]


def test_hindi_and_decomposed_names_come_back_whole():
    model = tagger(["राम/B-PER दिल्ली/B-LOC में है", "José/B-PER Müller/I-PER sings"])
    assert found(model, "राम दिल्ली में है") == [("राम", "PER"), ("दिल्ली", "LOC")]
    name = unicodedata.normalize("NFD", "José Müller")
    assert found(model, f"{name} sings") == [(name, "PER")]
    composed, decomposed = model.predict(["José Müller sings", f"{name} sings"])
    assert composed["entities"][0]["score"] == decomposed["entities"][0]["score"]


@pytest.mark.parametrize(
    ("text", "name", "place"),
    [
        ("さくらさんはパリに3日います。", "さくら", "パリ"),
        ("김철수는 서울에서 3일 일한다.", "김철수", "서울"),
    ],
)
def test_raw_text_is_cut_as_its_spans_were(text, name, place):
    spans = [[text.index(each), text.index(each) + len(each), "X"] for each in (name, place)]
    ((words, _),) = read(write("a.jsonl", json.dumps({"text": text, "label": spans})), TASK)
    assert words_of(text, learn_habits([words])) == words == list(text.replace(" ", ""))


def test_the_way_to_cut_is_saved_and_exported(cli):
    model = tagger(["买 U/B-X S/I-X B/I-X 2 0 了", "他 来 了"])
    assert cli("export", "run", "out").status == 0
    for each in (model, plait.load("out")):
        assert found(each, "买USB20了") == [("USB", "X")]


def test_plain_tags_mark_entities_and_split_words_are_taken(cli):
    model = tagger(["Ann/PER Lee/PER sings", "in Oslo/LOC ,", "x-y/LOC is"])
    assert found(model, "Ann Lee sings in Oslo,") == [("Ann Lee", "PER"), ("Oslo", "LOC")]
    by_words = model.predict([["in", "Oslo", ","], ["x-y"], np.array(["in", "Oslo"]), []])
    assert [each["tags"] for each in by_words] == [["O", "LOC", "O"], ["LOC"], ["O", "LOC"], []]
    (line,) = cli("predict", "run", "in Oslo, x-y", "--pretokenized", "true").lines
    assert len(line["tags"]) == 3
    for name, content in {
        "a.csv": "sentence_id,word\n1,in\n1,Oslo\n2,sings\n",
        "b.csv": "tokens\n\"['in', 'Oslo']\"\n['sings']\n",
        "a.tsv": "in\tO\nOslo\tLOC\n\nsings\tO\n",
    }.items():
        lines = cli("predict", "run", "--input", write(name, content)).lines
        assert [each["tags"] for each in lines] == [["O", "LOC"], ["O"]]
    for name, content in {
        "c.csv": "id,text\n1,他来了\n\n2,他走了\n",
        "d.csv": "doc_id,text\n1,他来了\n1,他走了\n",
        "a.txt": "Ann Lee\n\nBob Lee\n\nJo Li\n\nAl Li\n\nEd Li\n",
        "b.txt": "Paris ?\nOslo !\n",
    }.items():
        lines = cli("predict", "run", "--input", write(name, content)).lines
        assert len(lines) > 1 and not any("tags" in each for each in lines)


def test_o_is_a_part_of_speech_in_a_set_that_tags_punctuation():
    task = task_for(TASK, tokenizer_for(["a"]), labels=(",", "N", "O"))
    assert main_metric(task) == "accuracy"


@pytest.mark.parametrize("overlap", [0, 3])
def test_windows_fit_and_cover_every_word(overlap):
    for seed in range(50):
        sizes = np.random.default_rng(seed).choice([1, 1, 2, 3, 9], 30)
        parts = list(windows([[0] * size for size in sizes], 6, overlap))
        assert (parts[0].start, parts[-1].stop) == (0, 30)
        assert all(sizes[each].clip(max=6).sum() <= 6 for each in parts)
        for one, other in itertools.pairwise(parts):
            assert one.start < other.start <= one.stop < other.stop
            assert sizes[other.start : one.stop].sum() <= overlap


def test_an_entity_is_found_wherever_a_window_ends():
    """Only the other word tells whether each is part of a place."""
    phrases = ["new/B-LOC york/I-LOC", "new a", "a york"]
    rows = [f"{'a ' * n}{each}{' a' * (14 - n)}" for n in range(15) for each in phrases]
    model = tagger(rows, paired=False)
    for before in range(20, 45):
        text = "a " * before + "new york" + " a" * 20
        assert found(model, text) == [("new york", "LOC")]


def test_a_sentence_ends_only_where_it_surely_does():
    text = 'Mr. J. Smith left St. Louis at 3.5 p.m. Monday. "Why?" Ask him.\n\nok 好。他来了'
    spans = cut(text)
    assert [text[slice(*spans[n])] for n in sentence_starts(text, spans)] == [
        '"',
        "Ask",
        "ok",
        "他",
    ]


def test_a_long_text_is_read_by_sentences_if_training_was():
    """Only its place in the sentence tells what a name is."""
    model = tagger(["甲/B-PER 去 乙/B-LOC 。", "乙/B-PER 去 甲/B-LOC 。"], paired=False)
    assert found(model, "甲去乙。" * 30) == [("甲", "PER"), ("乙", "LOC")] * 30
    alone, (*_, among) = (each["entities"] for each in model.predict(["甲去乙。", "甲去乙。" * 30]))
    assert among["score"] == pytest.approx(alone[-1]["score"], abs=1e-5)


def test_a_long_text_takes_no_larger_batches_than_a_short_one(trained):
    model = plait.load(trained("bert", TASK).run_dir, "cpu")
    sizes = []
    model.model.head.register_forward_hook(lambda _, inputs, logits: sizes.append(len(logits)))
    model.predict(["The old cat is here today. " * 2000])
    assert sum(sizes) >= 14_000 and max(sizes) <= 32 * 24


def test_an_entity_s_score_is_its_words_mean_probability():
    task, encoder = task_for(TASK, tokenizer_for(["a b c"]), labels=("X", "Y")), encoder_for("bert")
    head = task.build_head(encoder).eval()
    tokens = task.pad(task.inputs([row_for(task, text="a b c")]))
    with torch.no_grad():
        (answer,) = task.predict(encoder, head, [row_for(task, text="a b c")], task.Options())
        expected = head(encoder(tokens).sequence_output[0, 1:-1]).softmax(1).amax(1)
    assert [each["score"] for each in answer["entities"]] == pytest.approx(expected.tolist())
    other = plait.pipeline_of(task_for(TASK, task.tokenizer, labels=("O", "X")), head)
    (entity,) = other._entities("a b", [(0, 1), (2, 3)], [1, 1], [0.5, 1.0])
    assert entity["score"] == 0.75


def test_a_crf_s_probabilities_are_those_of_all_sequences():
    torch.manual_seed(0)
    scores, moves = torch.randn(4, 3).double(), torch.randn(4, 4).double()
    moves[0, 1] = -torch.inf
    expected = torch.zeros(4, 3).double()
    for tags in map(list, itertools.product(range(3), repeat=4)):
        total = scores[range(4), tags].sum() + moves[[-1, *tags], [*tags, -1]].sum()
        expected[range(4), tags] += total.exp()
    found = torch.from_numpy(marginals(scores.numpy(), moves.numpy()))
    torch.testing.assert_close(found, expected / expected[0].sum())
