"""Where datasets come from and go to: a plain file, Minari, or a run's replay."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollick.arrays import Arrays
from rollick.data.dataset import Dataset
from rollick.data.replay import Replay
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.envs.vector.group import EnvGroup
from rollick.errors import InputError, TrainingError, describe
from rollick.inference.policy import stored_layouts
from rollick.offline.columns import from_columns, to_columns
from rollick.offline.dataset_file import SUFFIXES, open_columns, write_columns
from rollick.offline.minari import minari_folder, minari_id, read_minari, write_minari
from rollick.runs import checkpoint
from rollick.runs.folder import find_checkpoint
from rollick.runs.paths import from_pinned_cwd
from rollick.runs.settings import stored_values
from rollick.runs.storage import as_path, atomic_write
from rollick.settings.fields import at_least


def dataset_path(source: str) -> Path:
    """The file or folder of that name, or else where Minari would keep it."""
    path = as_path(source, "pretrain_buffer")
    name = None if os.path.exists(path) else minari_id(source)  # noqa: PTH110  (it never raises)
    return minari_folder(name) if name else path


def read_dataset(source: str, envs: EnvGroup) -> Dataset:
    """Checked against the spaces of `envs`."""
    fit = envs.observation_layout, envs.action_layout, envs.step_limit
    try:
        if not (path := dataset_path(source)).exists() and (name := minari_id(source)):
            raise ValueError(
                "there is no such file, and no such local Minari dataset. To fetch a published "
                f"one, run: minari download {name}"
            )
        if (path / "checkpoints").is_dir() or _is_checkpoint(path):
            return from_columns(_replay_of(find_checkpoint(path)), *fit)
        for folder in (path / "data", path):
            if (folder / "metadata.json").is_file():
                return from_columns(read_minari(folder), *fit)
        if path.is_dir():
            raise ValueError("this folder is neither a run nor a Minari dataset")
        with open_columns(path) as columns:
            return from_columns(columns, *fit)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"the dataset {source} cannot be used for {envs.name}: {reason}."
        ) from error


def _is_checkpoint(path: Path) -> bool:
    with suppress(InputError):
        return path.suffix == ".safetensors" and checkpoint.holds(path, "training")
    return False


def _replay_of(last: Path) -> Arrays:
    (policy,) = checkpoint.read(last, "policy")
    values = stored_values(policy, last)
    if "buffer_size" not in values:
        raise ValueError(
            f"{values.get('algo')} keeps no replay. Record its policy with rollick collect"
        )
    with checkpoint.reading(last):
        layout, actions = stored_layouts(policy)
        n_envs, size = (at_least(1, name, values[name]) for name in ("n_envs", "buffer_size"))
        replay = Replay(layout, actions.components, n_envs, size)
        replay.load_state(checkpoint.read(last, "training")[0]["agent"]["replay"])
    return to_columns(replay_dataset(replay, actions), layout, actions)


def replay_dataset(replay: Replay, actions: ActionLayout) -> Dataset:
    """A replay learner's steps, with their actions in the environment's units."""
    data = replay.export()
    return data._replace(actions=actions.from_unit(data.actions))


class Destination:
    """A place for a new dataset. It is checked when it is made, before there is data to lose."""

    def __init__(self, target: Any, *, may_exist: bool = False) -> None:
        self.path = as_path(target, "the dataset's destination")
        self._minari_id = None
        if self.path.suffix.lower() not in SUFFIXES:
            if (name := minari_id(os.fspath(target))) is None:
                raise InputError(
                    f"{target} is neither a file that ends in .npz or .safetensors, nor a Minari "
                    "id such as lab/mixed-v0."
                )
            self._minari_id, self.path = name, minari_folder(name)
        self.exists = os.path.lexists(self.path)
        if self.exists and not may_exist:
            raise InputError(f"{self.path} exists, and is never overwritten. Choose another name.")
        parent = next(each for each in self.path.absolute().parents if os.path.lexists(each))
        if not (parent.is_dir() and os.access(parent, os.W_OK)):
            raise InputError(f"cannot write in {parent}. Choose another folder.")

    def write(self, data: Dataset, layout: ObservationLayout, actions: ActionLayout) -> None:
        columns = to_columns(data, layout, actions)
        if os.path.lexists(from_pinned_cwd(self.path)):
            problem = f"{self.path} has appeared in the meantime, and is never overwritten"
        elif self._minari_id is None:
            write_file(self.path, columns)
            return
        else:
            try:
                write_minari(self._minari_id, columns, layout.space, actions.space)
                return
            except Exception as error:
                problem = f"Minari could not write {self._minari_id}: {describe(error)}"
        kept = from_pinned_cwd(Path(f"{self.path.name}-{os.getpid()}.npz")).absolute()
        write_file(kept, columns)
        raise TrainingError(f"{problem}. The data is in {kept}.")


def write_file(path: Path, columns: Arrays) -> None:
    with atomic_write(path) as temporary:
        write_columns(temporary, path.suffix.lower(), columns)
