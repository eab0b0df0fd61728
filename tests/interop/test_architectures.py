"""Each architecture beside transformers, on small random models that it saved."""

import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import torch
import transformers

import plait
from checkpoints import FAST, HEADS, assert_agrees, edit_json, save_checkpoint
from helpers import assert_same_weights, process, train, write
from meddlers import meddle
from plait.errors import RunFailed
from plait_plugins.encoders._transformers_library import refusing

ADAPTED = ["albert", "deberta-v2"]
TEXTS = ["The cat", "Crème brûlée 😀 送餐", "soup is here today " * 70]
PAIRS = [*zip(TEXTS, TEXTS[::-1], strict=True), (TEXTS[2], TEXTS[2] + "a")]
PRETRAINED = "encoder=pretrained", "encoder.path=hf"


@pytest.mark.parametrize("task", HEADS)
@pytest.mark.parametrize("model_type", FAST + ADAPTED)
def test_a_head_is_imported_and_is_exported_after_training(model_type, task, corpora, cli):
    save_checkpoint(model_type, HEADS[task])
    model = plait.load("hf", "cpu").model
    assert (model.task.name, model.encoder.name == "transformers") == (task, model_type in ADAPTED)
    assert_agrees(model, "hf", HEADS[task], TEXTS)
    assert_agrees(model, "hf", HEADS[task], PAIRS)

    run = train(*PRETRAINED, *corpora[task], "trainer.max_steps=1", "optim.lr=0.01")
    shutil.rmtree("hf")  # the run stands alone
    assert cli("export", run.run_dir, "out").status == 0
    for source in (run.run_dir, "out"):
        assert_agrees(plait.load(source, "cpu").model, "out", HEADS[task], PAIRS)


@pytest.mark.parametrize(
    ("model_type", "task"),
    [("roberta", "regression"), ("electra", "multi_label"), ("deberta-v2", "regression")],
)
def test_a_classifier_takes_nothing_from_the_head_of_pretraining(model_type, task, corpora, cli):
    save_checkpoint(model_type)
    pooler = [] if model_type in ADAPTED else ["encoder.pooler=cls"]  # which has a dense layer
    run = train(*PRETRAINED, *corpora[task], *pooler, "trainer.max_steps=1")
    assert "new: head.transform." in (run.run_dir / "train.log").read_text()
    cli("export", run.run_dir, "out")
    assert_agrees(plait.load(run.run_dir).model, "out", "SequenceClassification", PAIRS)


@pytest.mark.parametrize("encoder", ["roberta", "distilbert", "electra", "mpnet", "transformers"])
def test_one_trained_from_scratch_is_exported(encoder, corpora, cli):
    run = train(f"encoder={encoder}", *corpora["mlm"], "trainer.max_steps=1")
    cli("export", run.run_dir, "out")
    assert_agrees(plait.load(run.run_dir).model, "out", "MaskedLM", PAIRS)


def test_roberta_counts_positions_from_its_configs_padding():
    save_checkpoint("roberta", "", pad_token_id=3, type_vocab_size=2)
    model = plait.load("hf").model
    assert model.blueprint.max_length == 196
    assert_agrees(model, "hf", "", PAIRS)


def test_a_second_segment_is_not_shown_to_a_model_that_has_none(corpora, cli):
    save_checkpoint("bert", type_vocab_size=1)
    run = train(*PRETRAINED, *corpora["regression"], "trainer.max_steps=1")
    cli("export", run.run_dir, "out")
    assert_agrees(plait.load(run.run_dir).model, "out", "SequenceClassification", PAIRS)


def test_electras_discriminator_is_an_encoder_with_no_head(cli):
    save_checkpoint("electra", "PreTraining")
    assert_agrees(plait.load("hf").model, "hf", "", PAIRS)
    assert cli("predict", "hf", "a").refuses("no head")


def test_robertas_pairs_leave_room_and_answers_line_up(corpora):
    save_checkpoint("roberta")
    model = plait.load(train(*PRETRAINED, *corpora["question_answering"]).run_dir).model
    context = "the very " * 20 + "horse is old"
    answers = [{"text": "horse", "start": context.index("horse")}]
    row = plait.Row(model.fields, {"question": "which", "context": context, "answers": answers})
    windows = list(model.task.prepare([row]))
    assert max(len(each["ids"]) for each in windows) == 24
    (first, last), column = windows[-1]["span"], windows[-1]["first"] - 1
    assert (
        model.tokenizer.decode(windows[-1]["ids"][column + first : column + last + 1]) == " horse"
    )


@pytest.mark.parametrize("model_type", ["roberta", "xlm-roberta", "mpnet"])
def test_either_mask_token_is_the_gap(model_type):
    save_checkpoint(model_type)
    model = plait.load("hf")
    square, own = model.predict(["the [MASK] is old", "the <mask> is old"])
    assert square == own
    assert len(own["masks"]) == 1
    assert len(model.model.tokenizer.encode_prompt("the <mask> is")) == 3  # it takes its space


# The adapter


def test_a_pooler_that_only_their_classifier_has_is_loaded():
    save_checkpoint("nomic_bert", "SequenceClassification")
    assert_agrees(plait.load("hf").model, "hf", "SequenceClassification", PAIRS)


@pytest.mark.parametrize("head", ["SequenceClassification", "QuestionAnswering"])
def test_a_head_that_changes_its_encoders_attention_is_left_out(head, cli):
    save_checkpoint("longformer", head)
    assert cli("predict", "hf", "a").refuses("no head")
    assert_agrees(plait.load("hf").model, "hf", "", TEXTS)


def test_the_adapter_resumes_exactly_and_trains_alike_on_two_processes(corpora):
    save_checkpoint("deberta-v2")
    settings = [*PRETRAINED, *corpora["classification"], "trainer.max_steps=4"]
    with pytest.raises(RunFailed):
        train(*settings, "run_dir=run", *meddle("Terminate", step=2))
    assert_same_weights(plait.train(["resume=run"]).run_dir, train(*settings).run_dir)

    settings += ["encoder.dropout=0", "optim.eps=1e-4", "batch_size=8", "data.max_length=24"]
    done = process(
        "train", *settings, "trainer.devices=2", "trainer.accelerator=cpu", "run_dir=two"
    )
    assert done.status == 0, done.err
    assert_same_weights("two", train(*settings).run_dir, 1e-5)


@pytest.mark.parametrize("model_type", ["albert", "deberta-v2", "xlm"])
def test_each_layers_states_are_theirs_or_are_refused(model_type):
    peer = save_checkpoint(model_type, "")
    model = plait.load("hf").model
    tokens = model.tokenize(["the cat"])
    if model_type == "xlm":
        with pytest.raises(plait.PlaitError, match="cannot be read"):
            model(tokens, hidden_states=True)
        return
    expected = peer(tokens.ids, output_hidden_states=True).hidden_states
    torch.testing.assert_close(model(tokens, hidden_states=True).hidden_states, expected)


def test_the_adapter_fetches_no_attention_kernel_and_keeps_no_path():
    save_checkpoint("albert", "")
    kernels = dict.fromkeys(["attn_implementation", "_attn_implementation"], "someone/kernel")
    edit_json("hf/config.json", **kernels, _name_or_path="/home/someone")
    encoder = plait.load("hf").model.encoder
    assert encoder.model.config._attn_implementation == "sdpa"
    assert "someone" not in str(encoder.config)


def test_only_the_adapter_needs_transformers():
    save_checkpoint("mpnet", folder="fast")
    save_checkpoint("albert")
    code = "import sys; sys.modules['transformers'] = None; from plait.cli.main import main; "
    code += "main(['predict', 'fast', 'a [MASK]']); main(['predict', 'hf', 'a [MASK]'])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("masks")) == (2, 1)
    assert "pip install '.[transformers]'" in done.stderr


# Refusals


@pytest.fixture
def fetched(monkeypatch):
    """The files that were asked of a hub which holds the folder hf."""
    names = []

    def snapshot(name, revision=None, allow_patterns=()):
        Path("commit").mkdir(exist_ok=True)
        for path in (each for pattern in allow_patterns for each in Path("hf").glob(pattern)):
            names.append(Path(shutil.copy(path, "commit")).name)
        return str(Path("commit").absolute())

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    return names


@pytest.mark.parametrize(
    ("model_type", "changes", "words"),
    [
        ("bert", {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}, "decoder-only"),
        ("bert", {"model_type": "llama", "architectures": ["LlamaModel"]}, "decoder-only"),
        ("bert", {"model_type": "t5", "is_encoder_decoder": True}, "encoder-decoder"),
        ("bert", {"model_type": "bart"}, "is_encoder_decoder"),
        ("bert", {"model_type": "vit"}, "vit is of another kind"),
        ("bert", {"model_type": "funnel"}, "several encoders"),
        ("bert", {"model_type": "deberta-v3"}, "mean deberta-v2"),
        ("bert", {"model_type": "newbert"}, "model_type newbert"),
        ("bert", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("bert", {"tokenizer_class": "BertJapaneseTokenizer"}, "BertJapaneseTokenizer"),
        ("roberta", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("roberta", {"vocab_size": 9000}, "9,000"),
        ("distilbert", {"activation": "relu"}, "activation=relu"),
        ("electra", {"hidden_act": "swish"}, "hidden_act=swish"),
        ("mpnet", {"relative_attention_num_buckets": 64}, "relative_attention_num_buckets"),
        ("albert", {"hidden_act": "newest"}, "hidden_act=newest"),
        ("albert", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("albert", {"auto_map": {"AutoModel": "own.Model"}}, "never runs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_the_config_shows_is_refused_before_the_weights_come(
    model_type, changes, words, fetched, cli
):
    save_checkpoint(model_type)
    edit_json("hf/config.json", **changes)
    edit_json("hf/tokenizer_config.json", tokenizer_class=...)
    assert cli("predict", "some/model", "a").refuses(words)
    assert "config.json" in fetched
    assert "model.safetensors" not in fetched


def test_a_tokenizers_own_code_is_never_run(cli):
    save_checkpoint("albert")
    write("hf/own.py", "open('ran', 'w')")
    edit_json("hf/tokenizer_config.json", auto_map={"AutoTokenizer": ["own.Slow", "own.Fast"]})
    assert cli("predict", "hf", "a").refuses("never runs")
    assert not Path("ran").exists()


def test_nor_is_the_user_asked_whether_to_run_a_repositorys_code(corpora, cli, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    write("hf/own.py", "open('ran', 'w')")
    write("hf/vocab.txt", "a")
    edit_json("hf/config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})
    edit_json("hf/tokenizer_config.json", tokenizer_class="AutoConfig")
    assert cli("train", *corpora["mlm"], "tokenizer.path=hf").refuses("cannot rebuild")
    with pytest.raises(plait.PlaitError, match="custom code"), refusing("read it"):
        transformers.AutoConfig.from_pretrained("hf")  # as a class may do on its own
    assert not Path("ran").exists()


def test_a_mistyped_setting_is_refused(cli):
    mistyped = "encoder.settings.position_bucket=8"  # whose right name only the model's code has
    assert cli("train", "encoder=transformers", mistyped).refuses("mean position_buckets")


def test_a_spare_copy_of_the_embedding_is_passed_over():
    save_checkpoint("deberta-v2")
    tensors = safetensors.torch.load_file("hf/model.safetensors")
    table = "deberta.embeddings.word_embeddings"
    tensors[f"{table}._weight"] = torch.zeros_like(tensors[f"{table}.weight"])
    safetensors.torch.save_file(tensors, "hf/model.safetensors", {"format": "pt"})
    assert_agrees(plait.load("hf").model, "hf", "MaskedLM", TEXTS)


@pytest.mark.parametrize("model_type", ["mpnet", "deberta-v2"])
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"num_hidden_layers": 1}, "unexpected"),
        ({"num_hidden_layers": 3}, "missing"),
        ({"intermediate_size": 64}, "wrong shape"),
    ],
)
def test_weights_that_do_not_fit_are_refused(model_type, changes, words, cli):
    save_checkpoint(model_type)
    edit_json("hf/config.json", **changes)
    assert cli("predict", "hf", "a").refuses("do not fit", words)


def test_half_precision_weights_in_a_pickle_load_as_float32():
    save_checkpoint("albert", "SequenceClassification")
    halves = {k: n.half() for k, n in safetensors.torch.load_file("hf/model.safetensors").items()}
    Path("hf/model.safetensors").unlink()
    torch.save(halves, "hf/pytorch_model.bin")
    assert transformers.AutoConfig.from_pretrained("hf").dtype is torch.float32
    assert_agrees(plait.load("hf").model, "hf", "SequenceClassification", PAIRS)
