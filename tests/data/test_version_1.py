"""A run or study of format version 1 goes on with its rows, though new ones read the files anew."""

import json

import pytest

from helpers import ROOT, write
from plait.config.compose import Request, compose
from plait.data.corpus import load_corpus, reading_of

# With the fingerprints that 0.1.0 gave their splits, which its checkpoints hold.
READINGS = json.loads((ROOT / "tests/fixtures/version_1/readings.json").read_text())


@pytest.mark.parametrize("case", READINGS)
def test_a_file_gives_the_rows_that_it_gave(case):
    for name, content in READINGS[case]["files"].items():
        write(name, content)
    config = compose(Request(READINGS[case]["settings"]))
    corpus = load_corpus(config.data, reading_of(config), 0, data_version=1)
    assert corpus.fingerprints() == READINGS[case]["fingerprints"]
