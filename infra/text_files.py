"""Reads the text files that users write."""

from pathlib import Path

from schemas.errors import InputError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    return [line.strip() for line in read_text(path).split("\n") if line.strip()]
