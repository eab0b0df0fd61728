"""Small random models and tokenizers, as transformers saves them."""

import json
from pathlib import Path

import tokenizers
import torch
import transformers
from tokenizers import decoders, models, pre_tokenizers, trainers

import plait
from helpers import FILLER, TOPICS

WORDS = [*FILLER, *TOPICS, *(word for words in TOPICS.values() for word in words), "which", "."]
CORPUS = [" ".join(WORDS), " ".join(WORDS[::-1]), "Crème brûlée, 送餐很快 <s> </mask> unk pad"] * 3
ANGLED = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
SQUARE = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
FAST = ["roberta", "xlm-roberta", "camembert", "distilbert", "electra", "mpnet"]
HEADS = {
    "mlm": "MaskedLM",
    "classification": "SequenceClassification",
    "token_classification": "TokenClassification",
    "question_answering": "QuestionAnswering",
}
SETTINGS = {
    "roberta": {"type_vocab_size": 1},
    "distilbert": {"hidden_dim": 48},
    "electra": {"embedding_size": 16},
    "albert": {"embedding_size": 16},
    "longformer": {"attention_window": 8},
    "deberta-v2": {  # as DeBERTa-v3 has them
        "relative_attention": True,
        "position_biased_input": False,
        "position_buckets": 16,
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
        "pos_att_type": "p2c|c2p",
    },
}


def word_pieces(special):
    letters = sorted(set("".join(CORPUS).lower() + "aeiouC") - {" "})
    pieces = dict.fromkeys([*special, *WORDS, "The", *letters, *(f"##{n}" for n in letters)])
    return {piece: number for number, piece in enumerate(pieces)}


def byte_pairs():
    """A vocabulary and its merges."""
    backend = tokenizers.Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=ANGLED, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(CORPUS, trainer)
    model = json.loads(backend.to_str())["model"]
    return model["vocab"], [tuple(each) for each in model["merges"]]


def unigrams(special):
    letters = sorted(set("".join(CORPUS)) - {" "})
    scored = [(f"▁{word}", -3.0) for word in WORDS] + [(each, -5.0) for each in ["▁", *letters]]
    return [(token, 0.0) for token in special] + scored


def their_tokenizer(model_type):
    if model_type in ("roberta", "longformer"):
        return transformers.RobertaTokenizer(*byte_pairs())
    if model_type == "xlm-roberta":
        return transformers.XLMRobertaTokenizer(unigrams(ANGLED))
    if model_type == "camembert":
        return transformers.CamembertTokenizer(vocab=unigrams(ANGLED))
    if model_type == "mpnet":
        return transformers.MPNetTokenizer(word_pieces([*ANGLED, *SQUARE]))
    if model_type == "albert":
        return transformers.AlbertTokenizer(unigrams(["<pad>", "<unk>", *SQUARE[2:]]))
    if model_type == "deberta-v2":
        return transformers.DebertaV2Tokenizer(unigrams(SQUARE))
    if model_type == "distilbert":
        return transformers.DistilBertTokenizer(word_pieces(SQUARE))
    return transformers.BertTokenizer(word_pieces(SQUARE))


def save_checkpoint(model_type, head="MaskedLM", folder="hf", spare_rows=0, **settings):
    """Returns the model. Every weight is moved, so that norms and biases matter too."""
    tokenizer = their_tokenizer(model_type)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 48, "max_position_embeddings": 200, "initializer_range": 0.2}
    sizes |= {"vocab_size": len(tokenizer) + spare_rows, "pad_token_id": tokenizer.pad_token_id}
    settings = sizes | SETTINGS.get(model_type, {}) | settings
    torch.manual_seed(0)
    auto = getattr(transformers, f"AutoModelFor{head}" if head else "AutoModel")
    model = auto.from_config(transformers.AutoConfig.for_model(model_type, **settings)).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def edit_json(path, **changes):
    """A value of ... removes its key."""
    path = Path(path)
    values = (json.loads(path.read_text()) if path.exists() else {}) | changes
    path.write_text(json.dumps({key: each for key, each in values.items() if each is not ...}))


def assert_agrees(model, folder, head, rows):
    """Plait's `model` has the ids and the logits, or else the states, of transformers' `folder`."""
    auto = getattr(transformers, f"AutoModelFor{head}" if head else "AutoModel")
    peer, report = auto.from_pretrained(folder, output_loading_info=True)
    assert not (head and report["missing_keys"])  # a bare model has a pooler that few files hold
    columns = [rows] if isinstance(rows[0], str) else map(list, zip(*rows, strict=True))
    length = model.blueprint.max_length
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        *columns, padding=True, truncation=True, max_length=length, return_tensors="pt"
    )
    tokens = tokens_of(model, rows)
    assert tokens.ids.tolist() == inputs["input_ids"].tolist()
    with torch.no_grad():
        ours, theirs = (model if head else model.encoder)(tokens), peer(**inputs)
    if not head:
        found, expected = ours.sequence_output, theirs.last_hidden_state
    elif head == "QuestionAnswering":
        found, expected = ours.logits, torch.stack([theirs.start_logits, theirs.end_logits], 2)
    else:
        found, expected = ours.logits.view(theirs.logits.shape), theirs.logits
    real = tokens.mask if expected.ndim == 3 else slice(None)
    torch.testing.assert_close(found[real], expected[real], atol=1e-4, rtol=1e-6)


def tokens_of(model, rows):
    """Texts or pairs, whatever the model's task takes."""
    rows = [plait.Row.of(*([row] if isinstance(row, str) else row)) for row in rows]
    examples = model.tokenizer.encode_rows(rows, model.blueprint.max_length)
    ids, segments = ([each[key] for each in examples] for key in ("ids", "segments"))
    return plait.Tokens.pad(ids, model.tokenizer.pad_id, segments)
