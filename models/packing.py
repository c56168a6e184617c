"""Packs a batch of texts into a prefix tree, so that the text tower sees no padding.

In a causal tower a token's state depends only on the tokens before it. Padding therefore
changes nothing, and texts that start alike have equal states for as long as they agree. One
*node* stands for one distinct prefix, and the tower's linear layers run once per node.

Attention needs each node's ancestors beside it. The nodes, in depth-first order, are cut into
rows of equal width. Each row opens with the ancestors that it inherits from the row before, and
a mask hides the nodes of other branches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.tokenizer import END, START, Tokens

# Wider rows repeat fewer ancestors, but spend more attention on masked pairs.
_ROW_WIDTH = 96


@dataclass(frozen=True)
class PackedTexts:
    """N nodes, R rows of width W, and U distinct texts."""

    tokens: Tensor  # [N]
    positions: Tensor  # [N] depth in the tree, which is the position in the text
    subtree_ends: Tensor  # [N] node n is an ancestor of the nodes n .. subtree_ends[n] - 1
    rows: Tensor  # [R, W] nodes, filled up with node 0
    cells: Tensor  # [N] each node's first place in the flattened rows
    ends: Tensor  # [U] the node of each distinct text's END token
    text_ids: Tensor  # one per given text: its index among the distinct ones
    span_nodes: Tensor  # [T] the nodes of all spans, one span after another
    span_ids: Tensor  # [T] which span each of them belongs to
    span_count: int

    def attention_mask(self) -> Tensor:
        """[R, 1, W, W]: true where the key (last axis) is the query or one of its ancestors."""
        in_subtree = self.rows[:, :, None] < self.subtree_ends[self.rows][:, None, :]
        return in_subtree.tril()[:, None]

    def padded(self, context_length: int) -> Tensor:
        """[U, context_length]: the distinct texts as open_clip's tokenizer lays them out."""
        nodes = torch.arange(len(self.tokens), device=self.tokens.device)
        ends = self.ends[:, None]
        on_path = (nodes <= ends) & (ends < self.subtree_ends)  # [U, N]
        padded = self.tokens.new_zeros(len(self.ends), context_length)
        return padded.scatter_add(1, self.positions.expand_as(on_path), self.tokens * on_path)


def fit(text: Tokens, context_length: int) -> tuple[int, ...]:
    """What the model reads of a text: cut to the context, as open_clip cuts it."""
    return (START, *text[: context_length - 2], END)


def pack_texts(
    texts: Sequence[Tokens], context_length: int, spans: Sequence[tuple[int, range]] = ()
) -> PackedTexts:
    """Texts that are equal once cut share an id. A span is a text's index and places in it."""
    framed = [fit(text, context_length) for text in texts]
    distinct = sorted(set(framed))  # sorted, they walk the tree depth first
    ids = {text: index for index, text in enumerate(distinct)}
    text_ids = np.array([ids[text] for text in framed])

    # Each grid has a row per distinct text and a column per position.
    lengths = np.array(list(map(len, distinct)))
    positions = np.arange(lengths.max())
    is_token = positions < lengths[:, None]
    tokens = np.full(is_token.shape, -1)
    tokens[is_token] = np.fromiter(chain.from_iterable(distinct), np.int64)
    shared = np.append(0, (tokens[1:] != tokens[:-1]).argmax(axis=1))  # with the text before
    is_new = is_token & (positions >= shared[:, None])
    ends = (lengths - shared).cumsum() - 1
    # A shared token belongs to the last node that was new in its column.
    nodes = np.maximum.accumulate((positions + (ends + 1 - lengths)[:, None]) * is_new)
    subtree_ends = np.zeros(ends[-1] + 1, np.int64)
    np.maximum.at(subtree_ends, nodes[is_token], np.repeat(ends + 1, lengths))

    width = max(_ROW_WIDTH, len(positions))
    starts, opens_row = _lay_out(shared.tolist(), lengths.tolist(), width)
    cells = starts[:, None] + positions
    is_laid = is_new | (is_token & opens_row[:, None])
    rows = np.zeros((opens_row.sum(), width), np.int64)
    rows.put(cells[is_laid], nodes[is_laid])

    span_tokens = [(n, text, 1 + at) for n, (text, span) in enumerate(spans) for at in span]
    span_ids, span_texts, span_positions = np.array(span_tokens, np.int64).reshape(-1, 3).T.copy()
    arrays = {
        "tokens": tokens[is_new],
        "positions": np.broadcast_to(positions, is_new.shape)[is_new],
        "subtree_ends": subtree_ends,
        "rows": rows,
        "cells": cells[is_new],
        "ends": ends,
        "text_ids": text_ids,
        "span_nodes": nodes[text_ids[span_texts], span_positions],
        "span_ids": span_ids,
    }
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return PackedTexts(**tensors, span_count=len(spans))


def _lay_out(
    shared: list[int], lengths: list[int], width: int
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """For each text, the cell that its first token would have, and whether it opens a row."""
    starts, opens_row, next_cell, row_end = [], [], 0, 0
    for inherited, length in zip(shared, lengths, strict=True):
        start = next_cell - inherited
        if is_first := start + length > row_end:
            start, row_end = row_end, row_end + width
        starts.append(start)
        opens_row.append(is_first)
        next_cell = start + length
    return np.array(starts), np.array(opens_row)
