"""A method is a recipe over the one training loop: a weight for each loss term."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from models.losses import MISSING, diversity_loss, multi_positive_loss, multi_to_multi_loss
from models.matching import match_branches
from models.method import RECIPES, Method
from models.patch_losses import grounding_loss, grouping_loss, local_loss
from models.shares import WHOLE, Share
from models.text_sampling import DRAWS, ImageTexts, Sample, draw_chunks
from schemas.config.train import TrainConfig


@dataclass(frozen=True)
class Features:
    """What the towers made of a whole batch, or of one rank's share of it."""

    embeddings: dict[str, Tensor]
    """`images` and `edges` [B, H, E], `patches` and `edge_patches` [B, P, E], and for each draw
    and for `chunks` [B, K, E]."""
    text_ids: dict[str, Tensor]
    scale: Tensor
    share: Share = WHOLE

    def fused(self, name: str) -> Tensor:
        return F.normalize(self.embeddings[name].mean(dim=1), dim=-1)

    def texts(self, name: str) -> tuple[Tensor, Tensor, Tensor]:
        """The arguments that every loss takes after its image features."""
        return self.embeddings[name], self.text_ids[name], self.scale


def _contrastive(features: Features, config: TrainConfig) -> Tensor:
    return multi_positive_loss(
        features.fused("images"), *features.texts(RECIPES[config.recipe].draw), features.share
    )


def _matching(features: Features, config: TrainConfig) -> Tensor:
    branches, (texts, text_ids, scale) = features.embeddings["images"], features.texts("slots")
    matched = match_branches(branches, texts, text_ids != MISSING, config.branches, features.share)
    return multi_to_multi_loss(branches, texts, text_ids, scale, matched, features.share)


def _diversity(features: Features, config: TrainConfig) -> Tensor:
    return diversity_loss(features.embeddings["images"], features.share)


def _grouping(features: Features, config: TrainConfig) -> Tensor:
    inputs = features.embeddings["patches"], *features.texts("subcaptions")
    threshold, negatives = config.grouping.threshold, config.grouping.negatives
    if negatives == "same-text":
        return grounding_loss(*inputs, threshold, features.share)
    other_images = negatives == "other-images"
    return grouping_loss(*inputs, threshold, features.share, other_images=other_images)


def _edge_text(features: Features, config: TrainConfig) -> Tensor:
    return multi_positive_loss(
        features.fused("edges"), *features.texts("structure"), features.share
    )


def _local(features: Features, config: TrainConfig) -> Tensor:
    return local_loss(
        features.embeddings["edge_patches"], *features.texts("chunks"), features.share
    )


def _edge_colour(features: Features, config: TrainConfig) -> Tensor:
    edges, images, share = features.fused("edges"), features.fused("images"), features.share
    if config.structure.edge_colour_loss == "cosine":
        return share.part_of_mean(1 - (edges * images).sum(dim=-1))
    all_distinct = share.start + torch.arange(len(images), device=images.device)[:, None]
    return multi_positive_loss(edges, images[:, None], all_distinct, features.scale, share)


TERMS: dict[str, Callable[[Features, TrainConfig], Tensor]] = {
    "contrastive": _contrastive,
    "matching": _matching,
    "diversity": _diversity,
    "grouping": _grouping,
    "edge_text": _edge_text,
    "local": _local,
    "edge_colour": _edge_colour,
}


class Objective(Method):
    """A method's loss."""

    def __init__(self, config: TrainConfig) -> None:
        super().__init__(config)
        self.draws = [name for name in DRAWS if name in self.reads]

    def draw(self, texts: ImageTexts, rng: Random, context_length: int) -> Sample:
        """What this loss reads of an image's texts, on one visit."""
        drawn = {name: DRAWS[name](texts, rng, self._config) for name in self.draws}
        chunks = draw_chunks(texts, rng, context_length) if "chunks" in self.reads else []
        return Sample(drawn, chunks)

    def __call__(self, features: Features) -> dict[str, Tensor]:
        """`loss`, and each term before weighting."""
        terms = {name: TERMS[name](features, self._config) for name in self.weights}
        weighted = [self.weights[name] * value for name, value in terms.items()]
        return {"loss": torch.stack(weighted).sum(), **terms}
