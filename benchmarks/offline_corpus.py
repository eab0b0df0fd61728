"""Write text and a tokenizer of BERT's size for the throughput benchmark, with no network.

Each line joins one to nine of the embedded sample's definitions, so that lines vary in length
as paragraphs do.
"""

import argparse
import csv
import json
import random
from pathlib import Path

from plait.config.schema import TokenizerConfig
from plait.data.corpus import SAMPLE_FOLDER
from plait.tokenization.learning import learn_tokenizer
from plait.tokenization.loading import ROLES

LINES, PAIRS, VOCABULARY = 30_000, 4000, 30_522


def definitions() -> list[str]:
    with (SAMPLE_FOLDER / "train.tsv").open(encoding="utf-8") as file:
        return [row["text"] for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)]


def write_pairs(path: Path) -> Path:
    """Each query is one of the 4 to 16 definitions that make its passage, as long as SQuAD's."""
    texts, generator = definitions(), random.Random(0)
    passages = [generator.choices(texts, k=generator.randint(4, 16)) for _ in range(PAIRS)]
    pairs = [{"query": generator.choice(each), "positive": ". ".join(each)} for each in passages]
    path.write_text("".join(json.dumps(each) + "\n" for each in pairs))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    texts, generator = definitions(), random.Random(0)
    lines = [". ".join(generator.choices(texts, k=generator.randint(1, 9))) for _ in range(LINES)]
    tokenizer = learn_tokenizer(TokenizerConfig(vocab_size=VOCABULARY), texts, sum(map(len, texts)))
    settings = {ROLES[role]: token for role, token in vars(tokenizer.special).items()}
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "text.txt").write_text("\n".join(lines), encoding="utf-8")
    (folder / "tokenizer.json").write_text(tokenizer.definition, encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    print(f"{len(lines):,} lines of joined definitions, {tokenizer.vocab_size:,} pieces")


if __name__ == "__main__":
    main()
