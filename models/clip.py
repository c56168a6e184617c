"""A CLIP model as training and evaluation use it: bytes and packed texts in, unit vectors out."""

from pickle import UnpicklingError

import open_clip
import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from torch import Tensor, nn

from models import image_tower, text_tower
from models.packing import PackedTexts
from schemas.errors import InputError
from schemas.model_spec import ModelSpec


def build_stock_model(spec: ModelSpec) -> open_clip.CLIP:
    architecture = dict(spec.architecture)
    kind = open_clip.CustomTextCLIP if architecture.pop("custom_text", False) else open_clip.CLIP
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(spec.seed)
        model = kind(**architecture)
    if spec.weights:
        try:
            open_clip.load_checkpoint(model, str(spec.weights))
        except (RuntimeError, SafetensorError, UnpicklingError, EOFError) as error:
            raise InputError(f"{spec.weights} holds no weights for {spec.name}") from error
    return model


def require_patch_features(spec: ModelSpec, purpose: str) -> None:
    """Decides without allocating or loading any weights."""
    if not spec.architecture["vision_cfg"].get("timm_model_name"):
        with torch.device("meta"):
            model = build_stock_model(spec.model_copy(update={"weights": None}))
        if image_tower.is_plain_vit(model.visual):
            return
    raise InputError(
        f"{purpose} needs one of open_clip's own ViTs with a class token, and {spec.name} is not"
    )


class Clip(nn.Module):
    """Runs the fast towers where they are exact, and open_clip's own elsewhere.

    Pixels arrive as uint8 [B, height, width, 3] and are normalised on the device. Embeddings
    leave as float32, whatever the precision inside.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.stock: open_clip.CLIP = build_stock_model(spec)
        self.context_length: int = self.stock.context_length
        self._packs_text = text_tower.can_pack(self.stock)
        self._is_plain_vit = image_tower.is_plain_vit(self.stock.visual)
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(spec.preprocess[name]), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def scale(self) -> Tensor:
        return self.stock.logit_scale.exp().squeeze()

    def encode_texts(self, texts: PackedTexts) -> Tensor:
        """[U, E]: one row per distinct text. `texts.text_ids` maps the given texts to rows."""
        if self._packs_text:
            return _unit(text_tower.encode_packed(self.stock, texts))
        return _unit(self.stock.encode_text(texts.padded(self.context_length)))

    def encode_images(self, pixels: Tensor) -> Tensor:
        """[B, E]"""
        if self._is_plain_vit:
            return _unit(image_tower.encode_class_token(self.stock.visual, self.normalise(pixels)))
        return _unit(self.stock.encode_image(self.normalise(pixels)))

    def encode_images_and_patches(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """[B, E] and [B, P, E]"""
        tokens = _unit(image_tower.encode_all_tokens(self.stock.visual, self.normalise(pixels)))
        return tokens[:, 0], tokens[:, 1:]

    def encode_dense(self, pixels: Tensor) -> Tensor:
        """[B, rows, columns, E] by ClearCLIP, for sides that are multiples of the patch size."""
        patches = _unit(image_tower.encode_clearclip(self.stock.visual, self.normalise(pixels)))
        return patches.unflatten(1, (pixels.shape[1] // self.stock.visual.patch_size[0], -1))

    def normalise(self, pixels: Tensor) -> Tensor:
        """-> float [B, 3, height, width]"""
        return ((pixels - self.mean) / self.std).permute(0, 3, 1, 2)


def _unit(embeddings: Tensor) -> Tensor:
    return F.normalize(embeddings.float(), dim=-1)
