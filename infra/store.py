"""The store's folder: immutable files, the records that name them, and runs.

A file is written under `drafts/` and moved into place when whole. Records are written after
the files they name, so a reader never sees half of an artifact. docs/store.md has the layout.
"""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypeVar

from pydantic import BaseModel, ValidationError

from schemas.errors import InputError, RunError
from schemas.records import FORMAT_VERSION, Record, Run, StageResult, StoreFormat

DEFAULT_LOCATION = "prismclip-store"
_FORMAT_FILE = "format.json"

DocumentT = TypeVar("DocumentT", bound=BaseModel)


def time_ordered_name() -> str:
    """A name that sorts after all earlier ones and that no other process will choose."""
    return f"{time.time_ns():020d}-{secrets.token_hex(4)}"


class Store:
    """Nothing is created on disk until the first write."""

    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().absolute()
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"the store {self.root} is not a folder")
        if self.exists(_FORMAT_FILE):
            version = self._load(_FORMAT_FILE, StoreFormat).version
            if version > FORMAT_VERSION:
                raise InputError(
                    f"the store {self.root} has format {version}, and this prismclip reads up "
                    f"to format {FORMAT_VERSION}: upgrade prismclip"
                )

    @classmethod
    def at(cls, location: str | None) -> Self:
        """The store at `location`, else at $PRISMCLIP_STORE, else in the working folder."""
        location = location or os.environ.get("PRISMCLIP_STORE") or DEFAULT_LOCATION
        if "://" in location:
            raise InputError("the store must be a local folder, not a URL")
        return cls(Path(location))

    # Files

    def path(self, name: str) -> Path:
        return self.root / name

    def exists(self, name: str) -> bool:
        return self.path(name).exists()

    def names_in(self, folder: str) -> list[str]:
        """Sorted, and without what file managers leave behind."""
        return sorted(path.name for path in self.path(folder).glob("[!.]*"))

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A path to write to. The file is removed unless it is passed to `keep`."""
        path = self.path(f"drafts/{time_ordered_name()}")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if not self.exists(_FORMAT_FILE):
                path.write_text(StoreFormat(version=FORMAT_VERSION).model_dump_json())
                self.keep(path, _FORMAT_FILE)
            yield path
        finally:
            path.unlink(missing_ok=True)

    def keep(self, draft: Path, name: str) -> None:
        draft.chmod(self.root.stat().st_mode & 0o666)  # safetensors writes for the owner only
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        draft.replace(self.path(name))

    def write(self, name: str, data: bytes) -> None:
        with self.draft() as draft:
            draft.write_bytes(data)
            self.keep(draft, name)

    def delete(self, name: str) -> None:
        self.path(name).unlink(missing_ok=True)

    def _save(self, name: str, document: BaseModel) -> None:
        self.write(name, document.model_dump_json(indent=2).encode())

    def _load(self, name: str, kind: type[DocumentT]) -> DocumentT:
        try:
            return kind.model_validate_json(self.path(name).read_bytes())
        except ValidationError as error:
            raise self.damaged(name) from error

    def damaged(self, name: str) -> RunError:
        return RunError(f"{self.path(name)} is damaged: delete it, and the next run rebuilds it")

    # Records

    def save_record(self, record: Record) -> None:
        self._save(f"records/{record.stage}/{record.request}/{time_ordered_name()}.json", record)

    def find_record(self, stage: str, request: str) -> Record | None:
        """The newest answer to a request, unless some of its files have been deleted."""
        folder = f"records/{stage}/{request}"
        if not (names := self.names_in(folder)):
            return None
        record = self._load(f"{folder}/{names[-1]}", Record)
        files = [
            file for table in record.tables.values() for file in (table.file, *table.blob_files)
        ]
        if record.model:
            files += [f"{record.model.folder}/{name}" for name in record.model.files]
        return record if all(map(self.exists, files)) else None

    # Runs

    def save_run(self, run: Run) -> None:
        self._save(f"runs/{run.id}/run.json", run)

    def save_result(self, run: Run, result: StageResult) -> None:
        self._save(f"runs/{run.id}/{result.record.stage}.json", result)

    def load_run(self, run_id: str) -> Run:
        return self._load(f"runs/{run_id}/run.json", Run)

    def find_run(self, prefix: str | None = None) -> Run:
        """The run whose id starts with `prefix`, or else the latest that finished a stage."""
        run_ids = self.names_in("runs")
        if prefix is None:
            for run_id in reversed(run_ids):
                if len(self.names_in(f"runs/{run_id}")) > 1:
                    return self.load_run(run_id)
            raise InputError(f"the store {self.root} holds no run")
        matches = [run_id for run_id in run_ids if run_id.startswith(prefix)]
        if not matches:
            raise InputError(f"the store {self.root} holds no run `{prefix}`")
        if len(matches) > 1:
            raise InputError(f"{len(matches)} runs start with `{prefix}`, last {matches[-1]}")
        return self.load_run(matches[0])

    def results(self, run: Run) -> dict[str, StageResult]:
        """The stages that the run has finished so far, in order."""
        names = {stage: f"runs/{run.id}/{stage}.json" for stage in run.stages}
        return {
            stage: self._load(name, StageResult)
            for stage, name in names.items()
            if self.exists(name)
        }
