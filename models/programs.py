"""A multi-branch model as `torch.export` programs, which plain PyTorch runs."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, export

from models import image_tower
from models.branches import select_branches
from models.clip import Clip, unit
from models.execution import Execution


class _ImageEncoder(nn.Module):
    def __init__(self, model: Clip) -> None:
        super().__init__()
        self.tower, self.branches = model.stock.visual, model.branches
        self.selection = model.spec.selection

    def forward(self, images: Tensor) -> Tensor:
        branches, _ = image_tower.encode(self.tower, self.branches, images, "class", Execution())
        selected = select_branches(unit(branches), self.selection)
        return selected if self.selection == "best" else selected[:, 0]


class _TextEncoder(nn.Module):
    def __init__(self, model: Clip) -> None:
        super().__init__()
        self.stock = deepcopy(model.stock)
        self.stock.visual = None  # its weights are in the other program

    def forward(self, tokens: Tensor) -> Tensor:
        return self.stock.encode_text(tokens, normalize=True)


def export_programs(model: Clip) -> dict[str, ExportedProgram]:
    """Each takes what open_clip's own transform or tokenizer gives, in batches of any size."""
    side = model.spec.preprocess["size"]
    encoders = {
        "image_encoder": (_ImageEncoder(model), torch.zeros(2, 3, side, side)),
        "text_encoder": (_TextEncoder(model), torch.zeros(2, model.context_length).long()),
    }
    return {
        name: export(encoder.eval(), (example,), dynamic_shapes=({0: Dim.DYNAMIC},))
        for name, (encoder, example) in encoders.items()
    }
