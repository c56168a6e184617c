"""Where the right answer ranks."""

import torch
from torch import Tensor

_SCORES_PER_BLOCK = 1 << 24


def best_match_ranks(
    queries: Tensor, query_labels: Tensor, gallery: Tensor, gallery_labels: Tensor
) -> Tensor:
    """For each query, how many wrong items do at least as well as its best right one.

    An item is right if it has the query's label. Ties and NaNs count against the query, so a
    collapsed model cannot score well. Memory holds one block of scores at a time.

    Either side may be [N, candidates, E] instead of [N, E]: a pair then scores by its best.
    """
    queries, gallery = (side.reshape(len(side), -1, side.shape[-1]) for side in (queries, gallery))
    block = max(1, _SCORES_PER_BLOCK // (queries.shape[1] * gallery.shape[:2].numel()))
    ranks = []
    for embeddings, labels in zip(queries.split(block), query_labels.split(block), strict=True):
        scores = torch.einsum("qae,gbe->qgab", embeddings, gallery).amax(dim=(2, 3))
        is_right = labels.to(scores.device)[:, None] == gallery_labels.to(scores.device)
        best = scores.masked_fill(~is_right, -torch.inf).amax(dim=1, keepdim=True)
        ranks.append((~(scores < best) & ~is_right).sum(dim=1))
    return torch.cat(ranks).cpu()
