"""Losses on the P patches of each image, in the notation of `models.losses`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from models.losses import MISSING, diagonal_cross_entropy, lacks_text

GROUP_SIZE = 32
"""Negatives from other images come from fixed groups of the batch, which bounds the memory."""


def grouping_loss(
    patches: Tensor,
    texts: Tensor,
    text_ids: Tensor,
    scale: Tensor,
    threshold: float,
    *,
    other_images: bool = False,
) -> Tensor:
    """DreamLIP's: each text pools the patches that it resembles, and must prefer that region to
    the regions of other texts. patches [B, P, E], texts [B, K, E]."""
    similarity = texts @ patches.mT  # [B, K, P]
    lowest = similarity.amin(dim=-1, keepdim=True)
    spread = similarity.amax(dim=-1, keepdim=True) - lowest
    is_flat = spread < 1e-6
    weights = torch.where(is_flat, 1.0, (similarity - lowest) / spread.masked_fill(is_flat, 1.0))
    regions = F.normalize((weights * (weights >= threshold)) @ patches, dim=-1)  # [B, K, E]

    def contrast(texts: Tensor, regions: Tensor, ids: Tensor) -> Tensor:
        present = ids != MISSING
        negatives = (ids[..., :, None] != ids[..., None, :]) & present[..., None, :]
        return diagonal_cross_entropy(scale * texts @ regions.mT, negatives, present)

    if other_images:
        size = GROUP_SIZE * text_ids.shape[1]
        groups = (part.flatten(0, 1).split(size) for part in (texts, regions, text_ids))
        total = torch.stack([contrast(*group) for group in zip(*groups, strict=True)]).sum()
    else:
        total = contrast(texts, regions, text_ids)
    return total / (text_ids != MISSING).sum()


def local_loss(patches: Tensor, chunks: Tensor, chunk_ids: Tensor, scale: Tensor) -> Tensor:
    """StructXLIP's: each chunk attends over every edge map of its group, and must find its own.

    patches [B, P, E], chunks [B, K, E].
    """
    present, negatives = chunk_ids != MISSING, lacks_text(chunk_ids)
    totals = []
    for first in range(0, len(patches), GROUP_SIZE):
        group = slice(first, first + GROUP_SIZE)
        similarity = torch.einsum("jke,ipe->kjip", chunks[group], patches[group])
        pooled = torch.einsum("kjip,ipe->kjie", (scale * similarity).softmax(-1), patches[group])
        logits = scale * torch.einsum("jke,kjie->kji", chunks[group], F.normalize(pooled, dim=-1))
        others = negatives[group, group].permute(2, 1, 0)  # [K, chunk's image, image]
        totals.append(diagonal_cross_entropy(logits, others, present[group].T))
    return torch.stack(totals).sum() / present.sum()
