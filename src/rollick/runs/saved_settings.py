"""A stored run's settings, from its checkpoint, its settings.yaml and the caller's changes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollick.errors import InputError
from rollick.notices import warn
from rollick.runs.folder import RunFolder, read_settings
from rollick.runs.settings import ENCODER, differences, runnable
from rollick.settings import stored
from rollick.settings.base import Settings
from rollick.settings.budget import ENDLESS, as_asked
from rollick.settings.fields import Section
from rollick.settings.resolve import changed, validate
from rollick.settings.schedules import FunctionSchedule
from rollick.settings.traits import Trait


def resumed_settings(
    folder: RunFolder, original: Settings, changes: dict[str, Any]
) -> tuple[Settings, Settings]:
    """The folder's settings with `changes`, as long as they still describe the same run.

    The caller has imported any `gym_packages` among them. Returns those to run with, and those to
    store: `verbose` is for this time only.
    """
    changes = original.translate(changes)
    if changes.get("env", "") is None:
        del changes["env"]
    from_file = _file_settings(folder, original)
    has_env = changes.get("env", from_file.env) is not None
    if has_env and changes.get("time_budget") and folder.checkpoint("pretrained").exists():
        changes.setdefault("n_timesteps", ENDLESS)
    changes = _rest_of_the_time(from_file, changes) | changes
    settings = changed(from_file, changes)
    fixed = _fixed_names(original) - _functions_passed_again(original, settings)
    for name, (before, after) in differences(original, settings, fixed).items():
        weights = f" that keeps the weights, with trained_agent (-i) set to {folder.path}"
        raise InputError(
            f"{name} was {before} and cannot become {after} within a run. Set it back, or start "
            f"a new run{'' if name == 'algo' else weights}."
        )
    _warn_of_differences(
        differences(original, from_file, {*original.names()} - {"verbose", *changes}),
        folder,
        "the file",
    )
    has_own_arguments = settings.eval_env_kwargs is not None and "eval_env_kwargs" not in changes
    if has_own_arguments and "env_kwargs" in changes:
        warn("evaluation keeps its own arguments. To change those too, give --eval-env-kwargs.")
    if "gym_packages" in changes:
        packages = dict.fromkeys([*from_file.gym_packages, *settings.gym_packages])
        settings = changed(settings, {"gym_packages": list(packages)})
    # What the user has just passed needs no consent, but the rest of the same section does.
    passed = {
        name: _unchanged_keys(getattr(settings, name), changes[name])
        for name in changes.keys() - {"gym_packages"}
    }
    stored.require_consent(settings.model_copy(update=passed), settings.names())
    to_store = changed(settings, {"verbose": from_file.verbose})
    return runnable(settings), to_store


def _rest_of_the_time(settings: Settings, changes: Mapping[str, Any]) -> dict[str, Any]:
    """A timed run that another limit has ended gets its budget back when that limit moves."""
    totals = changes.keys() & {"time_budget", "n_timesteps"}
    if totals or not changes.keys() & {"stop_at_return", "n_episodes", "env_kwargs"}:
        return {}
    asked = as_asked(settings.written())
    is_ended = asked["time_budget"] != settings.time_budget
    has_limit = settings.stop_at_return is not None or settings.n_episodes is not None
    return {key: asked[key] for key in ("time_budget", "n_timesteps") if is_ended and has_limit}


def _functions_passed_again(original: Settings, settings: Settings) -> set[str]:
    """The schedules that were functions, and still are.

    One with other values is not refused: it may follow a variable of the user's.
    """
    names = set()
    for name, before in original:
        after = getattr(settings, name)
        if isinstance(before, FunctionSchedule) and isinstance(after, FunctionSchedule):
            names.add(name)
            if before.samples != after.samples:
                warn(
                    f"the function for {name} gave {before.samples} over the run, and this one "
                    f"gives {after.samples}. From here the run differs from one that never stopped."
                )
    return names


def is_same_run(first: Settings, second: Settings) -> bool:
    """Whether two checkpoints agree in all that defines a run, with its seed and architecture."""
    return first.algo == second.algo and not differences(first, second, _fixed_names(first))


def _fixed_names(settings: Settings) -> set[str]:
    return set(settings.names()).difference(settings.names_with(Trait.CHANGEABLE))


def loaded_settings(original: Settings, file: Path, *, reads_task: bool = True) -> Settings:
    """Those of a checkpoint `file`, with the environment that its run's settings.yaml shows.

    A numbered checkpoint keeps its own, since it may be from before the run changed that.
    """
    file = file.absolute() if file.absolute().parent.name == "checkpoints" else file.resolve()
    folder = RunFolder(file.parent.parent)
    if not (folder.checkpoints == file.parent and folder.settings.exists()):
        return original
    try:
        from_file = _file_settings(folder, original)
    except InputError as error:
        warn(f"{folder.settings} cannot be used, so the checkpoint's own settings are: {error}")
        return original
    fixed = _fixed_names(original).union(ENCODER)
    task_names = original.names_with(Trait.TASK)
    task = differences(original, from_file, (*task_names, "gym_packages"))
    if not reads_task or file.stem not in ("last", "best"):
        fixed, task = fixed | task.keys(), {}
    _warn_of_differences(differences(original, from_file, fixed), folder, "the checkpoint")
    _warn_of_differences(
        {name: task[name] for name in task if name in task_names}, folder, "the file"
    )
    return original.model_copy(update={name: getattr(from_file, name) for name in task})


def _file_settings(folder: RunFolder, original: Settings) -> Settings:
    if not folder.settings.exists():
        warn("%s is missing, so the checkpoint's own settings are used.", folder.settings)
        return original
    values = read_settings(folder.settings)
    if values.pop("preset", None) not in (None, "none"):
        warn("the preset in %s has no effect on a run that has started.", folder.settings)
    if values.get("algo") == original.algo:
        values["algo"] = original.algo  # Which also holds any class of the user's.
    return validate(type(original), values)


def _warn_of_differences(
    differing: dict[str, tuple[str, str]], folder: RunFolder, winner: str
) -> None:
    if differing:
        listing = "; ".join(
            f"{name} is {new} there, and {old} in the checkpoint"
            for name, (old, new) in differing.items()
        )
        warn("%s has changed: %s. What %s says is used.", folder.settings, listing, winner)


def _unchanged_keys(value: Any, change: Any) -> dict[str, Any]:
    is_merged = isinstance(value, Section) and isinstance(change, Mapping)
    return {key: item for key, item in value if key not in change} if is_merged else {}
