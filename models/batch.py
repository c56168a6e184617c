"""What one training step is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from models.losses import MISSING
from models.packing import PackedTexts, fit, pack_texts
from models.shares import Share
from models.text_sampling import Drawn, Sample, Slot, numbered
from models.tokenizer import Tokens

Nested = TypeVar("Nested")
Grid = list[list[Tokens | None]]
"""A batch's texts of one draw: [B, K], with None where an image lacks the slot."""
Column = tuple[int, Slot]
"""A slot behind its place among the usual ones, so that columns sort into their order."""


@dataclass(frozen=True)
class MicroBatch:
    """What the towers encode at once. All its texts are packed together."""

    pixels: Tensor  # uint8 [b, height, width, 3]
    edges: Tensor | None  # uint8 [b, height, width, 1]
    texts: PackedTexts
    rows: dict[str, Tensor]
    """Per draw [b, K]: rows of the encoded texts, or for `chunks` of the encoded spans.
    A missing text reads row 0, which the losses mask."""


@dataclass(frozen=True)
class Batch:
    parts: list[MicroBatch]
    text_ids: dict[str, Tensor]
    """Per draw [B, K], as the losses take them."""
    columns: dict[str, list[Column]]

    # NumPy's arrays are pickled without a copy, and tensors with several.
    def __getstate__(self) -> dict[str, Any]:
        return map_tensors(vars(self), Tensor.numpy)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(map_tensors(state, torch.from_numpy))


def collate(
    samples: Sequence[Sample],
    pixels: Tensor,
    edges: Tensor | None,
    context_length: int,
    usual_slots: Sequence[Slot] = (),
    micro_batch_size: int | None = None,
) -> Batch:
    """`usual_slots` are always the first columns of the `slots` draw, so that none ever shifts."""
    draws = {name: [sample.texts[name] for sample in samples] for name in samples[0].texts}
    if samples[0].chunks:
        draws["chunks"] = [_chunk_texts(sample) for sample in samples]
    columns = {
        name: _columns(drawn, usual_slots if name == "slots" else ())
        for name, drawn in draws.items()
    }
    grids = {
        name: [[texts.get(slot) for _, slot in columns[name]] for texts in drawn]
        for name, drawn in draws.items()
    }
    size = micro_batch_size or len(samples)
    parts = []
    for part in (slice(first, first + size) for first in range(0, len(samples), size)):
        own_grids = {name: grid[part] for name, grid in grids.items()}
        packed, rows = _packed(samples[part], own_grids, context_length)
        parts.append(MicroBatch(pixels[part], None if edges is None else edges[part], packed, rows))
    text_ids = {name: _text_ids(grid, context_length) for name, grid in grids.items()}
    return Batch(parts, text_ids, columns)


def aligned(batch: Batch, share: Share) -> Batch:
    """Gives a rank's share the columns of the global batch, where others may fill more slots."""
    if share.is_whole:
        return batch
    found = share.exchange(batch.columns)
    columns = {name: sorted({c for other in found for c in other[name]}) for name in batch.columns}

    def widened(grids: dict[str, Tensor], filler: int) -> dict[str, Tensor]:
        wide = {n: grid.new_full((len(grid), len(columns[n])), filler) for n, grid in grids.items()}
        for name, grid in grids.items():
            wide[name][:, [columns[name].index(c) for c in batch.columns[name]]] = grid
        return wide

    parts = [replace(part, rows=widened(part.rows, 0)) for part in batch.parts]
    return Batch(parts, widened(batch.text_ids, MISSING), columns)


def map_tensors(value: Nested, function: Callable[[Any], Any]) -> Nested:
    """A copy of a batch, or of any part of one, with `function` applied to each tensor."""
    mapped: Any = value
    if isinstance(value, Tensor | np.ndarray):
        mapped = function(value)
    elif isinstance(value, list):
        mapped = [map_tensors(item, function) for item in value]
    elif isinstance(value, dict):
        mapped = {key: map_tensors(item, function) for key, item in value.items()}
    elif is_dataclass(mapped) and not isinstance(mapped, type):
        mapped = replace(mapped, **map_tensors(vars(mapped), function))
    return mapped


def pinned(value: Nested, device: torch.device) -> Nested:
    """Copies from pinned memory do not hold the host up. What is pinned already is not copied."""
    return map_tensors(value, Tensor.pin_memory) if device.type == "cuda" else value


def to_device(value: Nested, device: torch.device) -> Nested:
    return map_tensors(pinned(value, device), lambda tensor: tensor.to(device, non_blocking=True))


def _columns(drawn: Sequence[Drawn], usual: Sequence[Slot]) -> list[Column]:
    others = {slot for texts in drawn for slot in texts} - set(usual)
    return [*enumerate(usual), *((len(usual), slot) for slot in sorted(others))]


def _chunk_texts(sample: Sample) -> Drawn:
    [structure] = sample.texts["structure"].values()
    return numbered(structure[chunk.start : chunk.stop] for chunk in sample.chunks)


def _text_ids(grid: Grid, context_length: int) -> Tensor:
    """A tuple of integers has the same 64-bit hash in every process, and never -1."""
    return torch.tensor(
        [[MISSING if t is None else hash(fit(t, context_length)) for t in row] for row in grid]
    )


def _packed(
    samples: Sequence[Sample], grids: dict[str, Grid], context_length: int
) -> tuple[PackedTexts, dict[str, Tensor]]:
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
    return packed, rows
