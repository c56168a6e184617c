"""Chooses which of an image's texts one visit trains on.

Each draw returns texts by *slot*. Texts in the same slot of different images are each other's
negatives, and an image that lacks a slot is masked there.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from random import Random
from typing import TypedDict

from models.tokenizer import Tokens
from schemas.config.train import TrainConfig
from schemas.prompts import ORIGINAL_VIEW

Slot = tuple[str, int]
Drawn = dict[Slot, Tokens]

# One image with hundreds of captions or clauses must not widen the loss for its whole batch.
MAX_SLOTS_PER_VIEW = 16
_MAX_CHUNKS = 8


class Caption(TypedDict):
    view: str
    ordinal: int
    sentences: list[list[int]]


class ImageTexts(TypedDict):
    captions: list[Caption]
    structure: list[list[int]]
    """The longest caption without its appearance terms, in chunks."""


@dataclass(frozen=True)
class Sample:
    """What one visit trains on."""

    texts: dict[str, Drawn]
    """By the name of the draw."""
    chunks: Sequence[range] = ()
    """Places in the `structure` text."""


def one_caption(texts: ImageTexts, rng: Random, config: TrainConfig) -> Drawn:
    """An original caption where there is one, unless `train.views` made the choice."""
    originals = [caption for caption in texts["captions"] if caption["view"] == ORIGINAL_VIEW]
    choices = originals if originals and not config.views else texts["captions"]
    return numbered([_joined(rng.choice(choices)["sentences"])])


def every_caption(texts: ImageTexts, rng: Random, config: TrainConfig) -> Drawn:
    by_view: dict[str, dict[int, Caption]] = defaultdict(dict)
    for caption in texts["captions"]:
        by_view[caption["view"]][caption["ordinal"]] = caption
    for view, found in by_view.items():
        if max(found) >= MAX_SLOTS_PER_VIEW:
            drawn = rng.sample(list(found.values()), min(len(found), MAX_SLOTS_PER_VIEW))
            by_view[view] = dict(enumerate(drawn))
    return {
        (view, ordinal): _joined(caption["sentences"])
        for view, found in by_view.items()
        for ordinal, caption in found.items()
    }


def some_subcaptions(texts: ImageTexts, rng: Random, config: TrainConfig) -> Drawn:
    """Spans that start at distinct sentences, drawn uniformly. A small pool is never repeated."""
    pool = {
        tuple(sentence): caption["sentences"][at : at + config.max_span]
        for caption in texts["captions"]
        for at, sentence in enumerate(caption["sentences"])
    }
    drawn = rng.sample(list(pool.values()), min(len(pool), config.subcaptions))
    return numbered(_joined(span[: rng.randint(1, len(span))]) for span in drawn)


def longest_caption(texts: ImageTexts, rng: Random, config: TrainConfig) -> Drawn:
    return numbered(
        [max((_joined(caption["sentences"]) for caption in texts["captions"]), key=len)]
    )


def structure_text(texts: ImageTexts, rng: Random, config: TrainConfig) -> Drawn:
    return numbered([_joined(texts["structure"])])


DRAWS: dict[str, Callable[[ImageTexts, Random, TrainConfig], Drawn]] = {
    "one": one_caption,
    "slots": every_caption,
    "subcaptions": some_subcaptions,
    "longest": longest_caption,
    "structure": structure_text,
}


def draw_chunks(texts: ImageTexts, rng: Random, context_length: int) -> list[range]:
    """Places in the structure text, among those that the model reads."""
    bounds = pairwise(accumulate(map(len, texts["structure"]), initial=0))
    chunks = [range(start, min(stop, context_length - 2)) for start, stop in bounds]
    chunks = [chunk for chunk in chunks if chunk]
    return rng.sample(chunks, min(len(chunks), _MAX_CHUNKS))


def numbered(texts: Iterable[Tokens]) -> Drawn:
    return {("drawn", index): text for index, text in enumerate(texts)}


def _joined(parts: Iterable[Tokens]) -> Tokens:
    return tuple(chain.from_iterable(parts))
