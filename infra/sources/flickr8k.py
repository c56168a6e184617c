"""Flickr8k as its authors published it: one caption file, split lists and one image folder."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from infra.sources.layout import Entry, Layout, source_name
from infra.text_files import read_lines, read_text
from schemas.errors import InputError

_CAPTION_FILE = "Flickr8k.token.txt"
_CAPTION_LINE = re.compile(r"(?P<name>[^\t]+?)#\d+(?:\s+(?P<caption>.*))?")
_IMAGE_FOLDERS = ("Flicker8k_Dataset", "Flickr8k_Dataset", "Images", "images")  # sic, the first


def _text_folder(root: Path) -> Path:
    return root if (root / _CAPTION_FILE).is_file() else root / "Flickr8k_text"


def _recognises(root: Path) -> bool:
    return (_text_folder(root) / _CAPTION_FILE).is_file()


def _splits(root: Path) -> list[str]:
    lists = _text_folder(root).glob("Flickr_8k.*Images.txt")
    return sorted(path.name.split(".")[1].removesuffix("Images") for path in lists)


def _entries(root: Path, split: str | None) -> Iterator[Entry]:
    images = next((root / name for name in _IMAGE_FOLDERS if (root / name).is_dir()), None)
    if images is None:
        raise InputError(f"{root} has no image folder {_IMAGE_FOLDERS[0]}")
    captions = _read_captions(_text_folder(root) / _CAPTION_FILE)
    names = read_lines(_text_folder(root) / f"Flickr_8k.{split}Images.txt") if split else captions
    for name in names:
        yield Entry(source_name(root, images / name), images / name, tuple(captions.get(name, ())))


def _read_captions(path: Path) -> dict[str, list[str]]:
    captions: dict[str, list[str]] = defaultdict(list)
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), start=1):
        match = _CAPTION_LINE.fullmatch(line)
        if line and not match:
            raise InputError(f"{path}, line {number}: expected NAME.jpg#0, a tab and a caption")
        if match:
            captions[match["name"]] += filter(None, [match["caption"]])
    return captions


FLICKR8K = Layout(_recognises, _splits, _entries)
