"""open_clip's text tower, run on packed texts with the same weights and the same results."""

import open_clip
from torch import Tensor, nn

from models.blocks import attend, finish_block, has_standard_blocks, project_qkv, split_heads
from models.packing import PackedTexts


def can_pack(model: open_clip.CLIP) -> bool:
    """Packing is exact only for a causal tower that is read at its end token."""
    return (
        not isinstance(model, open_clip.CustomTextCLIP)
        and model.attn_mask is not None
        and model.text_pool_type == "argmax"
        and len(model.positional_embedding) == model.context_length  # no class token
        and isinstance(model.text_projection, nn.Parameter)
        and has_standard_blocks(model.transformer)
    )


def encode_packed(model: open_clip.CLIP, texts: PackedTexts) -> Tensor:
    """[U, E], not normalised."""
    x = model.token_embedding(texts.tokens)  # [N, D]
    x = x + model.positional_embedding.index_select(0, texts.positions)
    mask, cells = texts.attention_mask(), texts.cells
    for block in model.transformer.resblocks:
        qkv = project_qkv(block, x).index_select(0, texts.rows.flatten())
        attended = attend(*split_heads(block, qkv.unflatten(0, texts.rows.shape)), mask=mask)
        if block is model.transformer.resblocks[-1]:  # only its end tokens are ever read
            x, cells = x.index_select(0, texts.ends), cells[texts.ends]
        x = finish_block(block, x, attended.flatten(0, 1).index_select(0, cells))
    return model.ln_final(x) @ model.text_projection
