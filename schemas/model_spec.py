"""Everything needed to build one CLIP model."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

# open_clip's own file names, so that it loads our model folders as `local-dir:FOLDER`.
CONFIG_FILE = "open_clip_config.json"
WEIGHTS_FILE = "open_clip_model.safetensors"


class ModelSpec(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    """For messages only."""
    architecture: dict[str, Any]
    """open_clip's `model_cfg`, with the activation that the weights were trained with."""
    preprocess: dict[str, Any]
    """open_clip's `preprocess_cfg`."""
    weights: Path | None
    """None for random weights drawn from `seed`."""
    seed: int = 0
