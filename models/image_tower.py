"""open_clip's vision transformer, read in three ways. All outputs are in the joint space."""

import torch
import torch.nn.functional as F
from open_clip.transformer import VisionTransformer
from torch import Tensor, nn

from models.blocks import attend, finish_block, has_standard_blocks, project_qkv, split_heads


def is_plain_vit(tower: nn.Module) -> bool:
    """The functions below need a ViT that is read at its class token."""
    return (
        type(tower) is VisionTransformer
        and tower.attn_pool is None
        and tower.pool_type == "tok"
        and has_standard_blocks(tower.transformer)
    )


def encode_class_token(tower: VisionTransformer, pixels: Tensor) -> Tensor:
    """[B, E]. The last block skips the patches, which nothing reads."""
    x, block = _before_last_block(tower, pixels), tower.transformer.resblocks[-1]
    queries, keys, values = split_heads(block, project_qkv(block, x))
    x = finish_block(block, x[:, :1], attend(queries[:, :, :1], keys, values))
    return tower.ln_post(x[:, 0]) @ tower.proj


def encode_all_tokens(tower: VisionTransformer, pixels: Tensor) -> Tensor:
    """[B, 1 + P, E]: the class token, then the patches through the same norm and projection."""
    x = tower.transformer.resblocks[-1](_before_last_block(tower, pixels))
    return tower.ln_post(x) @ tower.proj


def encode_clearclip(tower: VisionTransformer, pixels: Tensor) -> Tensor:
    """[B, P, E]: ClearCLIP's last block is query-query attention, with no residual and no MLP."""
    x, block = _before_last_block(tower, pixels), tower.transformer.resblocks[-1]
    queries, _, values = split_heads(block, project_qkv(block, x))
    x = block.attn.out_proj(attend(queries, queries, values))
    return tower.ln_post(x[:, 1:]) @ tower.proj


def _before_last_block(tower: VisionTransformer, pixels: Tensor) -> Tensor:
    patches = tower.conv1(pixels)  # [B, D, rows, columns]
    class_token = tower.class_embedding.to(patches.dtype).expand(len(patches), 1, -1)
    x = torch.cat([class_token, patches.flatten(2).transpose(1, 2)], dim=1)
    x = tower.ln_pre(x + _position_embedding(tower, patches.shape[2:]))
    for block in tower.transformer.resblocks[:-1]:
        x = block(x)
    return x


def _position_embedding(tower: VisionTransformer, grid: torch.Size) -> Tensor:
    table = tower.positional_embedding  # [1 + P, D]
    if tuple(grid) == tuple(tower.grid_size):
        return table
    planes = table[1:].T.reshape(1, -1, *tower.grid_size)
    resized = F.interpolate(planes, size=grid, mode="bicubic")
    return torch.cat([table[:1], resized.flatten(2)[0].T])
