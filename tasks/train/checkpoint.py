"""A run's one checkpoint: the weights, the optimiser's state and the step.

The step is also the data position and the random state, because the loop derives both from it.
"""

from collections import defaultdict

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, tensor

from infra.store import Store
from models.trainer import Trainer


class Checkpoint:
    def __init__(self, store: Store, request: str) -> None:
        self._store = store
        self.name = f"checkpoints/{request}.safetensors"

    def save(self, trainer: Trainer, steps_done: int) -> None:
        """Replaces the previous checkpoint, in one step and only when whole."""
        tensors = {"steps_done": tensor(steps_done)}
        tensors |= {f"model/{name}": value for name, value in trainer.model.state_dict().items()}
        for index, state in trainer.optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in state.items()}
        with self._store.draft() as draft:
            save_file({name: value.contiguous() for name, value in tensors.items()}, draft)
            self._store.keep(draft, self.name)

    def restore(self, trainer: Trainer) -> int:
        """Returns the number of steps done, which is 0 if there is no checkpoint."""
        if not self._store.exists(self.name):
            return 0
        try:
            tensors = load_file(self._store.path(self.name))
        except SafetensorError as error:
            raise self._store.damaged(self.name) from error
        steps_done = int(tensors.pop("steps_done"))
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            owner, name = key.split("/")
            parts[owner][name] = value.clone()  # the file is mapped, and will be replaced
        trainer.model.load_state_dict(parts.pop("model"))
        state = {int(index): values for index, values in parts.items()}
        trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": state})
        return steps_done
