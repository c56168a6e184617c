"""What one training step is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from models.losses import MISSING
from models.packing import PackedTexts, pack_texts
from models.text_sampling import Slot
from models.tokenizer import Tokens


@dataclass(frozen=True)
class Batch:
    pixels: Tensor  # uint8 [B, height, width, 3]
    texts: PackedTexts
    text_ids: Tensor  # [B, K] rows of the encoded texts, or MISSING

    @classmethod
    def collate(
        cls, pixels: Tensor, texts: Sequence[dict[Slot, Tokens]], context_length: int
    ) -> Self:
        """The K columns are the slots that any image of the batch fills."""
        slots = sorted({slot for found in texts for slot in found})
        present = torch.tensor([[slot in found for slot in slots] for found in texts])
        flat = [found[slot] for found in texts for slot in slots if slot in found]
        packed = pack_texts(flat, context_length)
        text_ids = torch.full(present.shape, MISSING).masked_scatter(present, packed.text_ids)
        return cls(pixels, packed, text_ids)

    def to(self, device: torch.device) -> Self:
        return type(self)(
            self.pixels.to(device, non_blocking=True),
            self.texts.to(device),
            self.text_ids.to(device, non_blocking=True),
        )
