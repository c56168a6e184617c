"""A method is a recipe over the one training loop: which texts it draws, and which losses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from torch import Tensor

from models.losses import grouping_loss, multi_positive_loss
from models.text_sampling import Caption, Slot, every_caption, one_caption, some_subcaptions
from models.tokenizer import Tokens
from schemas.config import TrainConfig


@dataclass(frozen=True)
class Features:
    """What the towers made of a batch."""

    images: Tensor  # [B, E]
    patches: Tensor | None  # [B, P, E], if a term reads them
    texts: Tensor  # [B, K, E]
    text_ids: Tensor  # [B, K]
    scale: Tensor


@dataclass(frozen=True)
class Term:
    name: str
    loss: Callable[[Features, TrainConfig], Tensor]
    weight: Callable[[TrainConfig], float]
    reads_patches: bool = False


@dataclass(frozen=True)
class Recipe:
    draw_texts: Callable[[Sequence[Caption], Random, TrainConfig], dict[Slot, Tokens]]
    terms: tuple[Term, ...]


def _contrastive(features: Features, config: TrainConfig) -> Tensor:
    return multi_positive_loss(features.images, features.texts, features.text_ids, features.scale)


def _grouping(features: Features, config: TrainConfig) -> Tensor:
    assert features.patches is not None
    return grouping_loss(
        features.patches,
        features.texts,
        features.text_ids,
        features.scale,
        config.grouping_threshold,
    )


_CONTRASTIVE = Term("contrastive", _contrastive, weight=lambda config: 1.0)
_GROUPING = Term("grouping", _grouping, lambda config: config.grouping_weight, reads_patches=True)

RECIPES = {
    "clip": Recipe(one_caption, (_CONTRASTIVE,)),
    "one-to-multi": Recipe(every_caption, (_CONTRASTIVE,)),
    "dreamlip": Recipe(some_subcaptions, (_CONTRASTIVE, _GROUPING)),
}


def active_terms(config: TrainConfig) -> list[Term]:
    return [term for term in RECIPES[config.recipe].terms if term.weight(config) > 0]


def needs_patches(config: TrainConfig) -> bool:
    return any(term.reads_patches for term in active_terms(config))
