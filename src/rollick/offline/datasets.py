"""Where datasets come from and go to: a file, memory, Minari, or a run's replay."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rollick.arrays import Arrays, join
from rollick.data.dataset import Dataset
from rollick.data.replay import Replay
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.envs.vector.group import EnvGroup
from rollick.errors import InputError, TrainingError, describe
from rollick.inference.policy import stored_layouts
from rollick.notices import notify
from rollick.offline import found_spaces
from rollick.offline.arrays import MemoryArrays, NamedArrays, RowError
from rollick.offline.columns import from_columns, to_columns
from rollick.offline.dataset_file import SUFFIXES, read_columns, write_columns
from rollick.offline.layouts import PlainArrays
from rollick.offline.minari import Spaces, minari_folder, minari_id, read_minari, write_minari
from rollick.offline.tables import Table
from rollick.runs import checkpoint
from rollick.runs.folder import find_checkpoint
from rollick.runs.paths import from_pinned_cwd
from rollick.runs.settings import stored_values
from rollick.runs.storage import as_path, atomic_write
from rollick.settings.datasets import Columns, InMemory, Space
from rollick.settings.fields import at_least
from rollick.settings.plain import Unsaved


def dataset_path(source: str) -> Path:
    """The file or folder of that name, or else where Minari would keep it."""
    path = as_path(source, "pretrain_buffer")
    name = None if os.path.exists(path) else minari_id(source)  # noqa: PTH110  (it never raises)
    return minari_folder(name) if name else path


class Source:
    """A dataset that has been named. Each of its arrays is read once, when it is needed."""

    def __init__(self, source: str | Unsaved, columns: Columns | None = None) -> None:
        self._name = source if isinstance(source, str) else f"in the {source.description}"
        self._spaces: Spaces | None = None
        self._arrays: PlainArrays | None = None
        columns = columns or Columns()
        with self._explaining():
            arrays = self._open(source, columns)
            self._arrays = PlainArrays(arrays, columns)
        if columns.decimal and not isinstance(arrays, Table):
            notify("pretrain.columns.decimal has no effect: it is for CSV and Parquet files.")
        self.has_rewards = not self._arrays.lack_of_rewards

    def require_rewards(self, reason: str = "") -> None:
        if self._arrays is not None and (lack := self._arrays.lack_of_rewards):
            raise InputError(f"the dataset {self._name} cannot be used: {lack}.{reason}")

    def spaces(
        self,
        observations: Space,
        actions: Space,
        can_act_in: Callable[[gymnasium.Space[Any]], bool],
    ) -> Spaces:
        """As the user gives them, or else as the source states them, or as its values show."""
        assert self._arrays is not None
        seen, taken = self._spaces or (None, None)
        with self._explaining():
            if seen is None or observations != Space():
                seen = found_spaces.observation_space(self._arrays, observations)
            if taken is None or actions != Space() or not ActionLayout(taken).is_bounded.all():
                taken = found_spaces.action_space(self._arrays, actions, can_act_in)
        return seen, taken

    def read(
        self,
        layout: ObservationLayout,
        actions: ActionLayout,
        step_limit: int | None = None,
        task: str | None = None,
    ) -> Dataset:
        """Checked against those spaces. It can be called once, since it lets go of the arrays."""
        assert self._arrays is not None
        with self._explaining(f" for {task}" if task else ""):
            self._arrays.settle_endings(step_limit)
            data = from_columns(self._arrays, layout, actions, step_limit)
        self._arrays = None
        return data

    def _open(self, source: str | Unsaved, columns: Columns) -> NamedArrays:
        if isinstance(source, InMemory):
            return MemoryArrays(source.arrays, is_table=hasattr(source.arrays, "columns"))
        if isinstance(source, Unsaved):
            raise ValueError("a run folder cannot store it. Pass pretrain_buffer= again, in Python")
        if not (path := dataset_path(source)).exists() and (name := minari_id(source)):
            raise ValueError(
                "there is no such file, and no such local Minari dataset. To fetch a published "
                f"one, run: minari download {name}"
            )
        if (path / "checkpoints").is_dir() or _is_checkpoint(path):
            arrays, self._spaces = _replay_of(find_checkpoint(path))
            return MemoryArrays(arrays)
        for folder in (path / "data", path):
            if (folder / "metadata.json").is_file():
                arrays, self._spaces = read_minari(folder)
                return MemoryArrays(arrays)
        if path.is_dir():
            raise ValueError("this folder is neither a run nor a Minari dataset")
        return read_columns(path, columns)

    @contextmanager
    def _explaining(self, purpose: str = "") -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            if isinstance(error, RowError) and self._arrays is not None:
                reason = self._arrays.describe(error)
            raise InputError(
                f"the dataset {self._name} cannot be used{purpose}: {reason}."
            ) from error


def read_dataset(source: str, envs: EnvGroup) -> Dataset:
    """Checked against the spaces of `envs`."""
    layouts = envs.observation_layout, envs.action_layout
    (opened := Source(source)).require_rewards()
    return opened.read(*layouts, envs.step_limit, envs.name)


def _is_checkpoint(path: Path) -> bool:
    with suppress(InputError):
        return path.suffix == ".safetensors" and checkpoint.holds(path, "training")
    return False


def _replay_of(last: Path) -> tuple[Arrays, Spaces]:
    (policy,) = checkpoint.read(last, "policy")
    values = stored_values(policy, last)
    if "buffer_size" not in values:
        raise ValueError(
            f"{values.get('algo')} keeps no replay. Record its policy with rollick collect"
        )
    with checkpoint.reading(last):
        layout, actions = stored_layouts(policy)
        n_envs, size = (at_least(1, name, values[name]) for name in ("n_envs", "buffer_size"))
        agent = checkpoint.read(last, "training")[0]["agent"]
        replays = [Replay(layout, actions.components, n_envs, size)]
        replays[0].load_state(agent["replay"])
        if logged := agent.get("logged"):
            size = at_least(1, "capacity", logged["capacity"])
            replays.insert(0, Replay(layout, actions.components, 1, size))
            replays[0].load_state(logged)
    columns = to_columns(replay_dataset(replays, actions), layout, actions)
    return columns, (layout.space, actions.space)


def replay_dataset(replays: Sequence[Replay], actions: ActionLayout) -> Dataset:
    """A learner's steps from each of its stores, with actions in the environment's units."""
    parts = [each.export() for each in replays]
    data = Dataset._make(
        join(each) if isinstance(each[0], dict) else np.concatenate(each)
        for each in zip(*parts, strict=True)
    )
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
