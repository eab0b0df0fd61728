"""Learning a vocabulary from text. The same text always gives the same vocabulary."""

import math
import re
from collections.abc import Iterable
from dataclasses import astuple
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, trainers

from plait.config.schema import TokenizerConfig
from plait.contract.framing import Framing, bert_processor
from plait.contract.tokenizer import SpecialTokens, Tokenizer

SAMPLE_CHARACTERS = 30_000_000  # the most text that a vocabulary is learned from
SPECIAL = SpecialTokens()
RESERVED = list(astuple(SPECIAL))


def learn_tokenizer(config: TokenizerConfig, texts: Iterable[str], characters: int) -> Tokenizer:
    """Learn from an even sample of `texts`, which hold about `characters` characters in all.

    Every character of every text is in the alphabet, even if that exceeds `vocab_size`.
    """
    share = min(1.0, SAMPLE_CHARACTERS / max(characters, 1))
    sample: list[str] = []
    alphabet: set[str] = set()
    credit = 0.0
    for text in texts:
        alphabet.update(text)
        if credit >= 0:
            sample.append(text)
            credit -= len(text)
        credit += share * len(text)
    # A small corpus cannot teach a large vocabulary.
    suited = min(30_000, len(alphabet) + round(4 * math.sqrt(characters)) + 500)
    name = "wordpiece" if config.name == "auto" else config.name
    lowercase = name == "wordpiece" if config.lowercase is None else config.lowercase
    if name == "wordpiece":
        backend = _wordpiece(sample, alphabet, config.vocab_size or suited, lowercase)
    elif name == "bpe":
        backend = _bpe(sample, config.vocab_size or suited, lowercase)
    elif name == "word":
        backend = _word(sample, config.vocab_size or 50_000, lowercase)
    else:
        backend = _char(alphabet, lowercase)
    mark_special(backend, SPECIAL)
    return finish(backend, SPECIAL)


def mark_special(backend: Any, special: SpecialTokens) -> None:
    known = [each.content for each in backend.get_added_tokens_decoder().values() if each.special]
    # In byte-level BPE a word's leading space is part of the piece that [MASK] stands for.
    absorbs_space = isinstance(backend.decoder, decoders.ByteLevel)
    backend.add_special_tokens([token for token in astuple(special) if token not in known])
    if absorbs_space:
        backend.add_special_tokens([tokenizers.AddedToken(special.mask, lstrip=True)])
    is_unigram = isinstance(backend.model, models.Unigram)
    steps = [] if backend.pre_tokenizer is None else [backend.pre_tokenizer]
    if is_unigram and len(pre_tokenizers.Sequence(steps).pre_tokenize_str(special.mask)) == 1:
        # It has them among its ordinary pieces too, so a literal one is cut after its bracket.
        starts = (f"{re.escape(each[0])}(?={re.escape(each[1:])})" for each in astuple(special))
        split = pre_tokenizers.Split(Regex("|".join(starts)), "merged_with_previous")
        backend.pre_tokenizer = pre_tokenizers.Sequence([*steps, split])


def finish(backend: Any, special: SpecialTokens) -> Tokenizer:
    """It frames texts as BERT does, unless it has a way of its own that suits."""
    if Framing.of(backend.post_processor) is None:
        backend.post_processor = bert_processor(backend, special.start, special.end)
    return Tokenizer(backend.to_str(), special)


def wordpiece_backend(vocabulary: dict[str, int], unknown: str, **normalising: Any) -> Any:
    backend = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token=unknown))
    backend.normalizer = normalizers.BertNormalizer(**normalising)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    return backend


def _wordpiece(sample: list[str], alphabet: set[str], size: int, lowercase: bool) -> Any:
    backend = wordpiece_backend({}, SPECIAL.unknown, lowercase=lowercase, strip_accents=False)
    letters = sorted(set(backend.normalizer.normalize_str("".join(alphabet))) - {" "})

    def joins_a_word(letter: str) -> bool:
        spaced = backend.normalizer.normalize_str(f"a{letter}")
        return len(backend.pre_tokenizer.pre_tokenize_str(spaced)) == 1

    # Left to itself the trainer numbers the ## pieces in hash order, and breaks ties by number.
    continuations = [f"##{letter}" for letter in letters if joins_a_word(letter)]
    trainer = trainers.WordPieceTrainer(
        vocab_size=size,
        special_tokens=RESERVED + continuations,
        initial_alphabet=letters,
        show_progress=False,
    )
    backend.train_from_iterator(sample, trainer)
    rebuilt = wordpiece_backend(
        backend.get_vocab(), SPECIAL.unknown, lowercase=lowercase, strip_accents=False
    )
    # WordPiece gives up on a word of over 100 characters, so hand it such words in parts.
    rebuilt.pre_tokenizer = pre_tokenizers.Sequence(
        [rebuilt.pre_tokenizer, pre_tokenizers.FixedLength(100)]
    )
    return rebuilt


def _backend(model: Any, pre_tokenizer: Any, lowercase: bool) -> Any:
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizer
    if lowercase:
        backend.normalizer = normalizers.Lowercase()
    return backend


def _bpe(sample: list[str], size: int, lowercase: bool) -> Any:
    backend = _backend(models.BPE(), pre_tokenizers.ByteLevel(add_prefix_space=False), lowercase)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=RESERVED,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(sample, trainer)
    return backend


def _word(sample: list[str], size: int, lowercase: bool) -> Any:
    # Chinese has no spaces, so each character is a word. Splitting the bracket off a literal
    # [MASK] keeps it from being looked up as the special token.
    brackets = "|".join(re.escape(token[1:]) for token in RESERVED)
    alone = Regex(rf"[\p{{Han}}\x{{3001}}-\x{{303f}}\x{{ff01}}-\x{{ff0f}}：；？]|\[(?={brackets})")
    splitter = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Split(alone, "isolated")]
    )
    backend = _backend(models.WordLevel(unk_token=SPECIAL.unknown), splitter, lowercase)
    trainer = trainers.WordLevelTrainer(
        vocab_size=max(size, len(RESERVED) + 1), special_tokens=RESERVED, show_progress=False
    )
    backend.train_from_iterator(sample, trainer)
    return backend


def _char(alphabet: set[str], lowercase: bool) -> Any:
    letters = {each for letter in alphabet for each in (letter.lower() if lowercase else letter)}
    vocabulary = {token: number for number, token in enumerate(RESERVED + sorted(letters))}
    model = models.WordLevel(vocabulary, unk_token=SPECIAL.unknown)
    backend = _backend(model, pre_tokenizers.FixedLength(1), lowercase)
    backend.decoder = decoders.Fuse()
    return backend
