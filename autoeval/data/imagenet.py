"""ImageNet's 1,000 classes, by the WordNet ids that name its folders."""

import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

IMAGENET_CLASSES = 1000
WORDNET_ID = re.compile(r"n\d{8}")


class Synset(NamedTuple):
    """A class's place among a stock model's outputs, and the first of its names."""

    output: int
    name: str


@cache
def imagenet_synsets() -> dict[str, Synset]:
    """Returns the classes by their WordNet ids, in the order of a stock model's outputs."""
    lines = files(__package__).joinpath("imagenet_classes.txt").read_text("utf-8").splitlines()
    rows = (line.partition(" ") for line in lines if not line.startswith("#"))
    return {key: Synset(output, name) for output, (key, _, name) in enumerate(rows)}
