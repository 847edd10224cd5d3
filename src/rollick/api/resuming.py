"""Taking up a stored run's folder again, as people, kills and strangers have left it."""

import math
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from rollick.api import session
from rollick.api.assembly import assemble
from rollick.api.session import Run
from rollick.arrays import State
from rollick.errors import InputError
from rollick.inference.policy import stored_layouts
from rollick.notices import notify, warn
from rollick.runs import checkpoint
from rollick.runs.folder import RunFolder
from rollick.runs.paths import pinned_cwd
from rollick.runs.saved_settings import resumed_settings
from rollick.runs.settings import differences, stored_settings
from rollick.runs.storage import as_path, writing
from rollick.settings.base import Settings
from rollick.settings.budget import duration
from rollick.settings.own_algorithm import is_own
from rollick.settings.references import import_packages
from rollick.settings.traits import Trait
from rollick.training.callbacks import Callback
from rollick.training.evaluation import rank
from rollick.training.loop import Loop


@pinned_cwd()
def resume_with_callbacks(
    folder: RunFolder,
    changes: dict[str, Any],
    callbacks: list[Callback],
    allow_env_calls: Sequence[str] = (),
) -> Run:
    """`callbacks` are no part of the run's settings."""
    with folder.locked():
        last = folder.find_checkpoint("last")
        (policy_state,) = checkpoint.read(last, "policy")
        # These are the consent to import the run's algorithm, which its settings need.
        import_packages(changes.get("gym_packages"))
        algo = changes.pop("algo") if is_own(changes.get("algo")) else None
        original = stored_settings(policy_state, last, algo)
        settings, to_store = resumed_settings(folder, original, changes)
        with checkpoint.reading(last):
            layouts = stored_layouts(policy_state)
        with assemble(settings, layouts) as loop:
            # Only now: a replay that was already in memory would leave no room for the new one.
            (state,) = checkpoint.read(last, "training")
            with checkpoint.reading(last):
                done, total = state["collector"]["timesteps"], settings.n_timesteps
                # A run can pass its total by less than one step of all its environments.
                if total <= done - settings.n_envs:
                    raise InputError(
                        f"the run has done {done} steps. n_timesteps is the new total; give more."
                    )
                if (budget := settings.time_budget) and "time_budget" in changes:
                    require_more_time(budget, state["seconds"])
                loop.policy.load_state(policy_state)
                loop.load_state(state, allow_env_calls)
            loop.callbacks += callbacks
            return _train_on(loop, folder, original, to_store, changes)


def _train_on(
    loop: Loop, folder: RunFolder, original: Settings, to_store: Settings, given: Collection[str]
) -> Run:
    """Train further in a folder that the caller has locked, with a loop that it has restored.

    The settings that were not `given` just now are the run's own, and may be a stranger's.
    """
    earlier = getattr(original, "save_replay_buffer", None)
    export = session.replay_export(loop, earlier)
    if places := list(_places_outside(loop, folder, given)):
        warn("outside its folder, this run also writes %s.", "; ".join(places))
    loop.signals.request_stop = loop.training.stop
    folder.tidy()
    loop.evaluator.best = _best_so_far(folder, original, loop.settings)
    if differences(original, loop.settings, original.names_with(Trait.TASK)):
        loop.evaluator.mean_return = None
    if loop.is_finished:
        notify("%s", _why_finished(loop))
    folder.write_settings(to_store)
    return session.run(loop, folder, export, None)


def require_more_time(budget: float, spent: float) -> None:
    if budget <= spent:
        raise InputError(
            f"the run has had {duration(spent)}. time_budget is the new total; give more."
        )


def _why_finished(loop: Loop) -> str:
    settings, training = loop.settings, loop.training
    if settings.env is None:
        return "The run has pretrained. To go online, give it an environment and n_timesteps."
    if loop.evaluator.is_solved:
        return (
            f"The run has reached its stop_at_return, {settings.stop_at_return:g}. "
            "Give a higher one, or None, to go on."
        )
    if (settings.n_episodes or math.inf) <= training.episodes:
        steps, budget = training.timesteps, "n_episodes"
    else:
        steps, budget = training.n_timesteps, "total"
    return f"The run has done its {steps} steps. Give a larger {budget} to extend it."


def _places_outside(loop: Loop, folder: RunFolder, given: Collection[str]) -> Iterator[str]:
    settings, run = loop.settings, folder.path.resolve()
    places: dict[str, Any] = {"its checkpoints, through a link,": folder.checkpoints}
    if settings.tensorboard_log is not None and "tensorboard_log" not in given:
        places["TensorBoard's events"] = session.tensorboard_folder(loop, folder)
    if "save_replay_buffer" not in given:
        places["its replay"] = getattr(settings, "save_replay_buffer", None)
    for wrapper in settings.env_wrapper if "env_wrapper" not in given else ():
        places[f"{wrapper.target}'s videos"] = wrapper.keywords.get("video_folder")
    for what, place in places.items():
        path = (
            Path(os.path.realpath(as_path(place, what))) if isinstance(place, str | Path) else run
        )
        if not path.is_relative_to(run):
            yield f"{what} to {path}"
    if settings.track and "track" not in given:
        team = f" (team {settings.wandb_entity})" if settings.wandb_entity else ""
        yield f"to Weights & Biases{team}, with that client's files beside the runs"


def _best_so_far(folder: RunFolder, before: Settings, after: Settings) -> State | None:
    """The score to beat. The best checkpoint holds it, since after a crash it can be the newer."""
    best = folder.checkpoint("best")
    if not best.exists():
        return None
    try:
        _, stats = checkpoint.read(best, "policy", "evaluation")
        with checkpoint.reading(best):
            step, _ = int(stats["timesteps"]), [*map(float, rank(stats))]
    except InputError as error:
        with writing(best):
            kept = best.replace(best.with_suffix(".damaged"))
        warn("%s It is kept as %s, and the next evaluation gives the best.", error, kept.name)
        return None
    if not differences(before, after, before.names_with(Trait.TASK)):
        return stats
    with writing(best):
        kept = best.replace(folder.checkpoint(step))
    notify("The environment has changed, so earlier scores no longer count. The best was %s.", kept)
    return None
