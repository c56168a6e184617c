"""Low-rank adapters, as parametrisations: every tower sees W + BA where it saw W."""

import open_clip
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize


class _LowRankUpdate(nn.Module):
    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        outputs, inputs = weight.shape
        self.down = nn.Parameter(torch.randn(rank, inputs) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(outputs, rank))  # so that step 0 changes nothing

    def forward(self, weight: Tensor) -> Tensor:
        return weight + self.up @ self.down


def _adapted_weights(model: open_clip.CLIP) -> list[tuple[nn.Module, str]]:
    return [
        place
        for block in (*model.visual.transformer.resblocks, *model.transformer.resblocks)
        for place in (
            (block.attn, "in_proj_weight"),
            (block.attn.out_proj, "weight"),
            (block.mlp.c_fc, "weight"),
            (block.mlp.c_proj, "weight"),
        )
    ]


def add_adapters(model: open_clip.CLIP, rank: int) -> None:
    """Freezes all but the adapters, the two projection heads and the scale."""
    model.requires_grad_(False)
    for head in (model.visual.proj, model.text_projection, model.logit_scale):
        head.requires_grad_(True)
    for module, name in _adapted_weights(model):
        update = _LowRankUpdate(getattr(module, name), rank)
        parametrize.register_parametrization(module, name, update)


def merge_adapters(model: open_clip.CLIP) -> None:
    """Leaves a stock model that computes the same."""
    for module, name in _adapted_weights(model):
        parametrize.remove_parametrizations(module, name, leave_parametrized=True)
