"""Pins a VLM to one exact version, without loading it."""

from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from infra.file_hashes import hash_required_files
from infra.hashing import hash_json
from infra.store import Store
from schemas.errors import InputError, RunError
from schemas.records import Json

_CONFIG = "config.json"


@dataclass(frozen=True)
class Checkpoint:
    location: str
    """A hub id or an absolute folder."""
    revision: str | None
    """The hub's commit. A folder has none."""

    def identity(self, store: Store) -> Json:
        if self.revision:
            return {"model": self.location, "revision": self.revision}
        files = sorted(path for path in Path(self.location).glob("[!.]*") if path.is_file())
        return {"files": hash_json(hash_required_files(store, files))}


def find_checkpoint(model: str) -> Checkpoint:
    """A hub model stays at the commit in the local cache.

    Asking the hub on every run would need the network, and an edit to a model card would then
    recaption the whole data set.
    """
    if Path(model).is_absolute():
        if not Path(model, _CONFIG).is_file():
            raise InputError(f"{model} is not a model folder: it has no {_CONFIG}")
        return Checkpoint(model, revision=None)
    try:
        cached = try_to_load_from_cache(model, _CONFIG)
        config = cached if isinstance(cached, str) else hf_hub_download(model, _CONFIG)
    except (HFValidationError, OSError) as error:
        raise _explained(model, error) from error
    return Checkpoint(model, revision=Path(config).parent.name)


def _explained(model: str, error: Exception) -> Exception:
    answer = error if isinstance(error, HfHubHTTPError) else error.__cause__
    refused = isinstance(answer, HfHubHTTPError) and answer.response.status_code in (401, 403, 404)
    if refused or isinstance(error, HFValidationError):
        return InputError(f"`{model}` is neither a folder nor a hub model that you can download")
    return RunError(f"cannot reach the model hub for {model}: {str(error).splitlines()[0]}")
