"""What one training step is given."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from models.losses import MISSING
from models.packing import PackedTexts, fit, pack_texts
from models.text_sampling import Drawn, Slot, numbered
from models.tokenizer import Tokens

Nested = TypeVar("Nested")
Grid = list[list[Tokens | None]]
"""A batch's texts of one draw: [B, K], with None where an image lacks the slot."""


@dataclass(frozen=True)
class Sample:
    pixels: Tensor  # uint8 [height, width, 3]
    texts: dict[str, Drawn]
    """By the name of the draw."""
    edges: Tensor | None = None  # uint8 [height, width, 1]
    chunks: list[range] = field(default_factory=list)
    """Places in the `structure` text."""


@dataclass(frozen=True)
class MicroBatch:
    """What the towers encode at once. All its texts are packed together."""

    pixels: Tensor
    edges: Tensor | None
    texts: PackedTexts
    rows: dict[str, Tensor]
    """Per draw [b, K]: rows of the encoded texts, or for `chunks` of the encoded spans.
    A missing text reads row 0, which the losses mask."""


@dataclass(frozen=True)
class Batch:
    parts: list[MicroBatch]
    text_ids: dict[str, Tensor]
    """Per draw [B, K], as the losses take them."""


def collate(
    samples: Sequence[Sample],
    context_length: int,
    usual_slots: Sequence[Slot] = (),
    micro_batch_size: int | None = None,
) -> Batch:
    """`usual_slots` are always the first columns of the `slots` draw, so that none ever shifts."""
    grids = {
        name: _grid(
            [sample.texts[name] for sample in samples], usual_slots if name == "slots" else ()
        )
        for name in samples[0].texts
    }
    if samples[0].chunks:
        grids["chunks"] = _grid([_chunk_texts(sample) for sample in samples], ())
    size = micro_batch_size or len(samples)
    parts = [
        _micro_batch(
            samples[first : first + size],
            {name: grid[first : first + size] for name, grid in grids.items()},
            context_length,
        )
        for first in range(0, len(samples), size)
    ]
    return Batch(parts, {name: _text_ids(grid, context_length) for name, grid in grids.items()})


def map_tensors(value: Nested, function: Callable[[Tensor], Tensor]) -> Nested:
    """A copy of a batch, or of any part of one, with `function` applied to each tensor."""
    mapped: Any = value
    if isinstance(value, Tensor):
        mapped = function(value)
    elif isinstance(value, list):
        mapped = [map_tensors(item, function) for item in value]
    elif isinstance(value, dict):
        mapped = {key: map_tensors(item, function) for key, item in value.items()}
    elif is_dataclass(mapped) and not isinstance(mapped, type):
        mapped = replace(mapped, **map_tensors(vars(mapped), function))
    return mapped


def to_device(value: Nested, device: torch.device) -> Nested:
    return map_tensors(value, lambda tensor: tensor.to(device, non_blocking=True))


def _grid(drawn: Sequence[Drawn], first: Sequence[Slot]) -> Grid:
    slots = [*first, *sorted({slot for texts in drawn for slot in texts} - set(first))]
    return [[texts.get(slot) for slot in slots] for texts in drawn]


def _chunk_texts(sample: Sample) -> Drawn:
    [structure] = sample.texts["structure"].values()
    return numbered(structure[chunk.start : chunk.stop] for chunk in sample.chunks)


def _text_ids(grid: Grid, context_length: int) -> Tensor:
    ids: dict[Hashable, int] = {}
    return torch.tensor(
        [
            [
                MISSING if t is None else ids.setdefault(fit(t, context_length), len(ids))
                for t in row
            ]
            for row in grid
        ]
    )


def _micro_batch(
    samples: Sequence[Sample], grids: dict[str, Grid], context_length: int
) -> MicroBatch:
    texts: list[Tokens] = []
    spans: list[tuple[int, range]] = []
    places = {}
    for name, grid in grids.items():
        if name == "structure":  # one text per image
            spans = [(len(texts) + n, chunk) for n, s in enumerate(samples) for chunk in s.chunks]
        if name != "chunks":
            found = [text for row in grid for text in row if text is not None]
            places[name] = slice(len(texts), len(texts) + len(found))
            texts += found
    packed = pack_texts(texts, context_length, spans)

    rows = {}
    for name, grid in grids.items():
        present = torch.tensor([[text is not None for text in row] for row in grid])
        encoded = torch.arange(len(spans)) if name == "chunks" else packed.text_ids[places[name]]
        rows[name] = torch.zeros_like(present, dtype=torch.long).masked_scatter(present, encoded)
    edges = [sample.edges for sample in samples if sample.edges is not None]
    pixels = torch.stack([sample.pixels for sample in samples])
    return MicroBatch(pixels, torch.stack(edges) if edges else None, packed, rows)
