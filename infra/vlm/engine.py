"""What every captioning engine takes and gives."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Question:
    prompt: str
    max_tokens: int


@dataclass(frozen=True)
class Answer:
    text: str
    truncated: bool
    """The token limit ended the text, not the model."""
