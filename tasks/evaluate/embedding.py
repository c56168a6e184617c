"""Embeds evaluation images, texts and classes, in float32 on every device."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import open_clip
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms import Compose

from infra.images import UnreadableImageError, decode
from infra.parallel import chunked, parallel_map
from infra.progress import tracked
from models.batch import to_device
from models.clip import Clip
from models.packing import pack_texts
from models.tokenizer import tokenize
from schemas.errors import InputError

_IMAGES_PER_BATCH = 32
_TEXTS_PER_BATCH = 256

ImageReaders = Mapping[str, Callable[[], bytes]]
"""For each image id, a function that returns the encoded image."""


@dataclass(frozen=True)
class EmbeddedImages:
    image_ids: list[str]
    embeddings: Tensor  # [images, candidates, E]
    unreadable: dict[str, str]


def embed_images(model: Clip, readers: ImageReaders, workers: int | None) -> EmbeddedImages:
    """Resizes and crops exactly as the model's own open_clip transform does."""
    preprocess = open_clip.transform.PreprocessCfg(**model.spec.preprocess)
    stock = open_clip.transform.image_transform_v2(preprocess, is_train=False)
    resize_and_crop = Compose(stock.transforms[:-2])  # the last two scale and normalise
    unreadable = {}

    def load(image_id: str) -> Tensor | None:
        try:
            return torch.from_numpy(np.array(resize_and_crop(decode(readers[image_id]()))))
        except UnreadableImageError as error:
            unreadable[image_id] = str(error)
            return None

    loaded = tracked(parallel_map(load, readers, workers), "embed", len(readers), "images")
    batches = chunked((pixels for pixels in loaded if pixels is not None), _IMAGES_PER_BATCH)
    parts = [model.embed_images(torch.stack(batch).to(model.device)) for batch in batches]
    if not parts:
        raise InputError(f"no image can be read: {min(unreadable.values())}")
    image_ids = [image_id for image_id in readers if image_id not in unreadable]
    return EmbeddedImages(image_ids, torch.cat(parts), dict(sorted(unreadable.items())))


def embed_texts(model: Clip, texts: Sequence[str]) -> Tensor:
    tokens = [tuple(tokenize(text)) for text in texts]
    distinct = sorted(set(tokens))  # sorted, texts that start alike fall into the same batch

    def parts() -> Iterator[Tensor]:
        for batch in chunked(tracked(distinct, "embed", len(distinct), "texts"), _TEXTS_PER_BATCH):
            packed = to_device(pack_texts(batch, model.context_length), model.device)
            yield model.encode_texts(packed)[0][packed.text_ids]

    rows = {text: row for row, text in enumerate(distinct)}
    return torch.cat(list(parts()))[[rows[text] for text in tokens]]


def embed_classes(model: Clip, names: Sequence[str]) -> Tensor:
    """Each class is the normalised mean over open_clip's 80 ImageNet templates."""
    texts = [template(name) for name in names for template in open_clip.OPENAI_IMAGENET_TEMPLATES]
    return F.normalize(embed_texts(model, texts).unflatten(0, (len(names), -1)).mean(dim=1), dim=-1)
