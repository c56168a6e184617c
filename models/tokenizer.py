"""CLIP's tokenizer, without padding and many times faster than open_clip's own call."""

from collections.abc import Sequence
from functools import cache, lru_cache

from open_clip.tokenizer import SimpleTokenizer

START, END = 49406, 49407

Tokens = Sequence[int]
"""A text's own tokens: not cut to a context length, and without `START` and `END`."""


@cache
def _stock() -> SimpleTokenizer:
    return SimpleTokenizer()


def _encode(text: str) -> list[int]:
    # A caption that spells out a special token must not end the text there.
    return [token for token in _stock().encode(text) if token < START]


_encode_word = lru_cache(maxsize=1 << 18)(_encode)


def tokenize(text: str) -> list[int]:
    # open_clip spends its time repairing Unicode and HTML. Plain ASCII needs neither, and no
    # token crosses a space, so each word is tokenised once.
    if text.isascii() and text.isprintable() and "&" not in text:
        return [token for word in text.split() for token in _encode_word(word)]
    return _encode(text)
