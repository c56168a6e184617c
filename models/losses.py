"""Losses on whole images. docs/training.md gives their formulas.

B images, K texts per image, H branches, E embedding width. All embeddings have unit length.
`text_ids` [B, K] is equal where texts are identical, `MISSING` where an image has no such text,
and below B * K. A missing text weighs nothing, and is nobody's negative.
"""

import torch
from torch import Tensor

MISSING = -1

_MAX_BRANCH_COSINE = 0.7


def multi_positive_loss(images: Tensor, texts: Tensor, text_ids: Tensor, scale: Tensor) -> Tensor:
    """CLIP's symmetric loss within each of the K slots. images [B, E], texts [B, K, E]."""
    logits = scale * torch.einsum("ie,jke->kij", images, texts)
    return _symmetric_loss(logits, logits.mT, text_ids)


def multi_to_multi_loss(
    branches: Tensor, texts: Tensor, text_ids: Tensor, scale: Tensor, matched: Tensor
) -> Tensor:
    """Holistic-CLIP's: a text meets every image through the branch that it was `matched` to.

    branches [B, H, E], texts [B, K, E], matched [B, K].
    """
    numbers = torch.arange(branches.shape[1], device=matched.device)
    route = (matched[..., None] == numbers).to(texts.dtype)  # [B, K, H], one-hot
    image_to_text = torch.einsum("ike,jke->kij", route @ branches, texts)
    text_to_image = torch.einsum("jkhe,ihe->kji", route[..., None] * texts[:, :, None], branches)
    return _symmetric_loss(scale * image_to_text, scale * text_to_image, text_ids)


def diversity_loss(branches: Tensor) -> Tensor:
    """How far the mean cosine between an image's different branches is above 0.7."""
    count = branches.shape[1]
    others = ~torch.eye(count, dtype=torch.bool, device=branches.device)
    cosine = (branches @ branches.mT * others).sum(dim=(1, 2)) / max(count * (count - 1), 1)
    return (cosine - _MAX_BRANCH_COSINE).clamp(min=0).mean()


def lacks_text(text_ids: Tensor) -> Tensor:
    """[image, B, K]: true where the image has no such text, in whichever slot."""
    has_text = text_ids.new_zeros(len(text_ids), text_ids.numel() + 1, dtype=torch.bool)
    return ~has_text.scatter_(1, text_ids - MISSING, True)[:, text_ids - MISSING]


def diagonal_cross_entropy(logits: Tensor, negatives: Tensor, counted: Tensor) -> Tensor:
    """Row n of each [N, N] matrix must pick column n from itself and its `negatives`.

    Returns the sum over the `counted` rows.
    """
    diagonal = torch.eye(logits.shape[-1], dtype=torch.bool, device=logits.device)
    log_likelihood = logits.masked_fill(~(negatives | diagonal), -torch.inf).log_softmax(dim=-1)
    return -(log_likelihood.diagonal(dim1=-2, dim2=-1) * counted).sum()


def _symmetric_loss(image_to_text: Tensor, text_to_image: Tensor, text_ids: Tensor) -> Tensor:
    """The logits are [K, image, text] and [K, text, image]."""
    present = (text_ids != MISSING).T  # [K, B]
    negatives = lacks_text(text_ids).permute(2, 0, 1)  # [K, image, text]
    total = diagonal_cross_entropy(image_to_text, negatives & present[:, None, :], present)
    total = total + diagonal_cross_entropy(text_to_image, negatives.mT, present)
    return total / (2 * present.sum())
