"""A store in a folder. A file is written under `drafts/`, and moved into place when whole."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISDIR

from infra.backend import Backend, Stored, Survey
from infra.locks import FileLocks


class FolderBackend(Backend):
    def __init__(self, root: Path) -> None:
        self._root, self.locks = root, FileLocks(root / "locks")

    @property
    def disk(self) -> Path:
        return self._root

    def read(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def read_range(self, name: str, start: int, size: int) -> bytes:
        """In the fewest system calls, since the loader's threads queue for the GIL after each."""
        descriptor = os.open(f"{self._root}/{name}", os.O_RDONLY)
        try:
            return os.pread(descriptor, size, start)
        finally:
            os.close(descriptor)

    def path(self, name: str) -> Path:
        return self._root / name

    def fetch(self, name: str) -> bool:
        return True

    def drop_copy(self, name: str) -> None:
        """There are none."""

    @contextmanager
    def originals(self, names: Collection[str]) -> Iterator[Path]:
        yield self._root

    def sizes(self, names: Collection[str]) -> dict[str, int]:
        found = {}
        for name in names:
            with suppress(FileNotFoundError, NotADirectoryError):
                found[name] = (self._root / name).stat().st_size
        return found

    def names_in(self, folder: str) -> list[str]:
        return [path.name for path in (self._root / folder).glob("*")]

    def subfolders_with(self, folder: str, file: str) -> list[str]:
        return [
            name for name in self.names_in(folder) if (self._root / folder / name / file).exists()
        ]

    def survey(self, folder: str) -> Survey:
        found = Survey({}, {})
        for path in (self._root / folder).rglob("*"):
            with suppress(FileNotFoundError):  # its writer has just removed it
                name, stat = path.relative_to(self._root).as_posix(), path.stat()
                if S_ISDIR(stat.st_mode):
                    found.folders[name] = stat.st_mtime_ns
                else:
                    found.files[name] = Stored(stat.st_size, stat.st_mtime_ns)
        return found

    def keep(self, draft: Path, name: str) -> None:
        draft.chmod(self._root.stat().st_mode & 0o666)  # safetensors writes for the owner only
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        with self.locks.gate():
            (self._root / name).parent.mkdir(parents=True, exist_ok=True)
            draft.replace(self._root / name)

    def touch(self, folder: str) -> None:
        if (self._root / folder).exists():
            with suppress(OSError), self.locks.gate():  # a reader may lack the right to write
                os.utime(self._root / folder)

    def delete(self, names: Sequence[str]) -> None:
        for name in names:
            (self._root / name).unlink(missing_ok=True)

    def remove(self, names: Sequence[str]) -> None:
        self.delete(names)
        for name in names:
            with suppress(OSError):
                for folder in Path(name).parents[:-2]:
                    (self._root / folder).rmdir()
