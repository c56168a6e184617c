"""How the towers run their blocks. No choice here changes a result."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint


@cache
def _compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    # All blocks share one graph. Dynamic, because every batch packs to another number of tokens.
    return torch.compile(function, dynamic=True)


@dataclass(frozen=True)
class Execution:
    checkpointing: bool = False
    """Keeps only each block's input, and computes the rest again in the backward pass."""
    compile: bool = False

    def __call__(self, function: Callable[..., Tensor], *arguments: object) -> Tensor:
        if self.compile:
            function = _compiled(function)
        if self.checkpointing and torch.is_grad_enabled():
            return checkpoint(function, *arguments, use_reentrant=False)
        return function(*arguments)
