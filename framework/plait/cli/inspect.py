"""`plait data`: the rows as Plait reads them."""

import argparse
from typing import Any

from plait.cli.outputs import print_json
from plait.cli.train import add_config_arguments, request_of
from plait.config.compose import compose
from plait.console import say
from plait.contract.texts import TEXTS
from plait.data.cache import trim_cache
from plait.data.corpus import find_shards, reading_of
from plait.data.sources import load_data
from plait.data.summary import summarise
from plait.fields import Label, Words
from plait.sources.entries import joined
from plait.sources.reading import Reading


def data(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_config_arguments(parser)
    request = request_of(parser.parse_intermixed_args(arguments))
    config = compose(request)
    reading = reading_of(config)
    if not (reading.targets or request.sets("task") or request.sets("experiment")):
        # Show what there is, such as a CoNLL file's words.
        fields = {**TEXTS, "text": Words(per_word=False), "label": Label(optional=True)}
        reading = Reading(config.data, fields, needs_targets=False)
    corpus = load_data(config.data, reading, config.seed, must_hold_out=False)
    trim_cache()
    readings = [each.reading for each in corpus.parts.values()]
    for entry in joined(
        each for own in readings for shard in find_shards(own)["train"] for each in shard.read(own)
    ):
        shown: dict[str, Any] = {}
        for name, value in entry.row.values.items():
            if value is not None:
                shown |= reading.fields[name].show(name, value)
        print_json(shown)
    for line in summarise(corpus):
        say(line)
