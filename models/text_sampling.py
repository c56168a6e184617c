"""Chooses which of an image's texts one visit trains on.

Each function returns texts by *slot*. Texts in the same slot of different images are each
other's negatives, and an image that lacks a slot is masked there.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from random import Random
from typing import TypedDict

from models.tokenizer import Tokens
from schemas.config import TrainConfig
from schemas.prompts import ORIGINAL_VIEW

Slot = tuple[str, int]

# One image with hundreds of captions must not widen the loss for its whole batch.
MAX_SLOTS_PER_VIEW = 16


class Caption(TypedDict):
    view: str
    ordinal: int
    sentences: list[list[int]]


def one_caption(
    captions: Sequence[Caption], rng: Random, config: TrainConfig
) -> dict[Slot, Tokens]:
    """An original caption where there is one, unless `train.views` made the choice."""
    originals = [caption for caption in captions if caption["view"] == ORIGINAL_VIEW]
    choices = originals if originals and not config.views else captions
    return {("drawn", 0): _whole(rng.choice(choices))}


def every_caption(
    captions: Sequence[Caption], rng: Random, config: TrainConfig
) -> dict[Slot, Tokens]:
    by_view: dict[str, dict[int, Caption]] = defaultdict(dict)
    for caption in captions:
        by_view[caption["view"]][caption["ordinal"]] = caption
    for view, found in by_view.items():
        if max(found) >= MAX_SLOTS_PER_VIEW:
            drawn = rng.sample(list(found.values()), min(len(found), MAX_SLOTS_PER_VIEW))
            by_view[view] = dict(enumerate(drawn))
    return {
        (view, ordinal): _whole(caption)
        for view, found in by_view.items()
        for ordinal, caption in found.items()
    }


def some_subcaptions(
    captions: Sequence[Caption], rng: Random, config: TrainConfig
) -> dict[Slot, Tokens]:
    """Distinct sentences of all captions, uniformly. A small pool is never repeated."""
    sentences = chain.from_iterable(caption["sentences"] for caption in captions)
    pool = list(dict.fromkeys(map(tuple, sentences)))
    drawn = rng.sample(pool, min(len(pool), config.subcaptions))
    return {("drawn", index): sentence for index, sentence in enumerate(drawn)}


def _whole(caption: Caption) -> Tokens:
    return list(chain.from_iterable(caption["sentences"]))
