"""Stretches a text tower's context from 77 tokens to 248."""

import open_clip
import torch
from torch import Tensor, nn

LONG_CONTEXT = 248
_KEPT_ROWS = 20  # web captions are short, so these are the well-trained positions


def stretch_positions(table: Tensor) -> Tensor:
    """Keeps the first rows and interpolates the rest linearly: four rows for one, from 77.

    The final rows lie past the old last one, and continue its line.
    """
    step = (len(table) - _KEPT_ROWS) / (LONG_CONTEXT - _KEPT_ROWS)
    places = _KEPT_ROWS + step * torch.arange(LONG_CONTEXT - _KEPT_ROWS)
    below = places.long().clamp(max=len(table) - 2)
    stretched = torch.lerp(table[below], table[below + 1], (places - below)[:, None])
    return torch.cat([table[:_KEPT_ROWS], stretched])


def lengthen_context(model: open_clip.CLIP) -> None:
    model.positional_embedding = nn.Parameter(stretch_positions(model.positional_embedding.data))
    model.context_length = LONG_CONTEXT
    model.attn_mask = torch.full((LONG_CONTEXT, LONG_CONTEXT), -torch.inf).triu(1)
