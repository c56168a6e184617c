"""Every id in the store: the first 128 bits of a SHA-256, in hex."""

import hashlib
import json
from mmap import mmap
from pathlib import Path
from typing import NamedTuple, Self

_HEX_DIGITS = 32
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def hash_bytes(data: bytes | mmap) -> str:
    return hashlib.sha256(data).hexdigest()[:_HEX_DIGITS]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_HEX_DIGITS]


def hash_json(value: object) -> str:
    return hash_bytes(_CANONICAL.encode(value).encode())


class Hashed(NamedTuple):
    """Bytes that carry their hash along, so that nobody computes it again."""

    data: bytes
    digest: str

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls(data, hash_bytes(data))
