"""COCO: `annotations/captions_SPLIT.json`, with the images in `SPLIT/` or `images/SPLIT/`."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from infra.sources.layout import Entry, Layout, source_name
from infra.text_files import read_text
from schemas.errors import InputError


class _Image(TypedDict):
    id: int | str
    file_name: str


class _Annotation(TypedDict):
    image_id: int | str
    caption: str | None


class _Captions(TypedDict):
    images: list[_Image]
    annotations: list[_Annotation]


def _splits(root: Path) -> list[str]:
    files = root.glob("annotations/captions_*.json")
    return sorted(path.stem.removeprefix("captions_") for path in files)


def _entries(root: Path, split: str | None) -> Iterator[Entry]:
    if split is None:
        raise InputError(f"{root} has no annotations/captions_SPLIT.json")
    folder = root / split if (root / split).is_dir() else root / "images" / split
    if not folder.is_dir():
        raise InputError(f"{root} has captions for {split}, but no image folder {split}")
    listing = _read(root / "annotations" / f"captions_{split}.json")
    captions = defaultdict(list)
    for annotation in listing["annotations"]:
        if caption := (annotation["caption"] or "").strip():
            captions[str(annotation["image_id"])].append(caption)
    for image in sorted(listing["images"], key=lambda image: image["file_name"]):
        path = folder / image["file_name"].lstrip("/")
        yield Entry(source_name(root, path), path, tuple(captions.pop(str(image["id"]), ())))
    for image_id in captions:
        problem = "the annotations caption an image that they do not list"
        yield Entry(f"{split}/image_id={image_id}", folder, problem=problem)


def _read(path: Path) -> _Captions:
    try:
        return TypeAdapter(_Captions).validate_json(read_text(path))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the file"
        raise InputError(f"{path} is not COCO captions: {place}: {first['msg']}") from error


COCO = Layout(recognises=lambda root: bool(_splits(root)), splits=_splits, entries=_entries)
