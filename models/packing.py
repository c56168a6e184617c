"""Packs a batch of texts into a prefix tree, so that the text tower sees no padding.

In a causal tower a token's state depends only on the tokens before it. Padding therefore
changes nothing, and texts that start alike have equal states for as long as they agree. One
*node* stands for one distinct prefix, and the tower's linear layers run once per node.

Attention needs each node's ancestors beside it. The nodes, in depth-first order, are cut into
rows of equal width. Each row opens with the ancestors that it inherits from the row before, and
a mask hides the nodes of other branches.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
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

    def to(self, device: torch.device) -> Self:
        moved = (getattr(self, field.name).to(device, non_blocking=True) for field in fields(self))
        return type(self)(*moved)

    def attention_mask(self) -> Tensor:
        """[R, 1, W, W]: true where the key (last axis) is the query or one of its ancestors."""
        in_subtree = self.rows[:, :, None] < self.subtree_ends[self.rows][:, None, :]
        return in_subtree.tril()[:, None]

    def padded(self, context_length: int) -> Tensor:
        """[U, context_length]: the distinct texts as open_clip's tokenizer lays them out."""
        nodes = torch.arange(len(self.tokens), device=self.tokens.device)
        ends = self.ends[:, None]
        text, node = ((nodes <= ends) & (ends < self.subtree_ends)).nonzero(as_tuple=True)
        padded = self.tokens.new_zeros(len(self.ends), context_length)
        return padded.index_put_((text, self.positions[node]), self.tokens[node])


def pack_texts(texts: Sequence[Tokens], context_length: int) -> PackedTexts:
    """Cuts each text to the context as open_clip does. Texts that are then equal share an id."""
    framed = [(START, *text[: context_length - 2], END) for text in texts]
    distinct = sorted(set(framed))  # sorted, they walk the tree depth first
    width = max(_ROW_WIDTH, *map(len, distinct))

    tokens: list[int] = []
    positions: list[int] = []
    subtree_ends: list[int] = []
    cells: list[int] = []
    ends: list[int] = []
    rows: list[list[int]] = [[]]
    path: list[int] = []  # the nodes of the previous text
    for previous, text in zip([(), *distinct], distinct, strict=False):
        shared = _shared_length(previous, text)
        new_nodes = range(len(tokens), len(tokens) + len(text) - shared)
        if len(rows[-1]) + len(new_nodes) > width:
            rows.append(path[:shared])
        first_cell = (len(rows) - 1) * width + len(rows[-1])
        cells += range(first_cell, first_cell + len(new_nodes))
        rows[-1] += new_nodes
        tokens += text[shared:]
        positions += range(shared, len(text))
        subtree_ends += [new_nodes.stop] * len(new_nodes)
        for ancestor in path[:shared]:
            subtree_ends[ancestor] = new_nodes.stop
        path[shared:] = new_nodes
        ends.append(path[-1])

    ids = {text: index for index, text in enumerate(distinct)}
    return PackedTexts(
        tokens=torch.tensor(tokens),
        positions=torch.tensor(positions),
        subtree_ends=torch.tensor(subtree_ends),
        rows=torch.tensor([row + [0] * (width - len(row)) for row in rows]),
        cells=torch.tensor(cells),
        ends=torch.tensor(ends),
        text_ids=torch.tensor([ids[text] for text in framed]),
    )


def _shared_length(first: Tokens, second: Tokens) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, len(first))
