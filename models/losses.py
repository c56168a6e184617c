"""The loss terms. docs/training.md gives their formulas.

B images, K texts per image, P patches, E embedding width. All embeddings have unit length.
`text_ids` [B, K] is equal where texts are identical, `MISSING` where an image has no such text,
and below B * K. A missing text weighs nothing, and is nobody's negative.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

MISSING = -1


def multi_positive_loss(images: Tensor, texts: Tensor, text_ids: Tensor, scale: Tensor) -> Tensor:
    """CLIP's symmetric loss within each of the K slots. images [B, E], texts [B, K, E]."""
    logits = scale * torch.einsum("ie,jke->kij", images, texts)  # [K, image, text]
    present = (text_ids != MISSING).T  # [K, B]

    # A text is no negative for an image that has the very same text, in whichever slot.
    has_text = text_ids.new_zeros(len(images), text_ids.numel() + 1, dtype=torch.bool)
    has_text.scatter_(1, text_ids - MISSING, True)
    negatives = ~has_text[:, text_ids - MISSING].permute(2, 0, 1)  # [K, image, text]

    image_to_text = _diagonal_cross_entropy(logits, negatives & present[:, None, :], present)
    text_to_image = _diagonal_cross_entropy(logits.mT, negatives.mT, present)
    return (image_to_text + text_to_image) / 2


def grouping_loss(
    patches: Tensor, texts: Tensor, text_ids: Tensor, scale: Tensor, threshold: float
) -> Tensor:
    """DreamLIP's: each text pools the patches it resembles, and must prefer that region to the
    regions of its image's other texts. patches [B, P, E], texts [B, K, E]."""
    similarity = texts @ patches.mT  # [B, K, P]
    lowest = similarity.amin(dim=-1, keepdim=True)
    spread = similarity.amax(dim=-1, keepdim=True) - lowest
    is_flat = spread < 1e-6
    weights = torch.where(is_flat, 1.0, (similarity - lowest) / spread.masked_fill(is_flat, 1.0))
    regions = F.normalize((weights * (weights >= threshold)) @ patches, dim=-1)  # [B, K, E]

    present = text_ids != MISSING
    negatives = (text_ids[:, :, None] != text_ids[:, None, :]) & present[:, None, :]
    return _diagonal_cross_entropy(scale * texts @ regions.mT, negatives, present)


def _diagonal_cross_entropy(logits: Tensor, negatives: Tensor, counted: Tensor) -> Tensor:
    """Row n of each [N, N] matrix must pick column n from itself and its `negatives`.

    The mean is over the `counted` rows.
    """
    diagonal = torch.eye(logits.shape[-1], dtype=torch.bool, device=logits.device)
    log_likelihood = logits.masked_fill(~(negatives | diagonal), -torch.inf).log_softmax(dim=-1)
    return -(log_likelihood.diagonal(dim1=-2, dim2=-1) * counted).sum() / counted.sum()
