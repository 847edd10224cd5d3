"""Starting a new run from what a saved one has learned."""

from contextlib import suppress
from pathlib import Path

from rollick.agents.off_policy.base import OffPolicy
from rollick.arrays import State
from rollick.errors import InputError
from rollick.inference.policy import require_matching_spaces, stored_layouts
from rollick.notices import notify, warn
from rollick.offline.datasets import read_dataset
from rollick.runs import checkpoint
from rollick.runs.folder import find_checkpoint
from rollick.runs.saved_settings import is_same_run, loaded_settings
from rollick.runs.settings import stored_settings
from rollick.settings.base import Settings
from rollick.training.loop import Loop


def inherit(loop: Loop, source: str) -> None:
    """Take over the weights, critics and normalisers and, from a last checkpoint, the replay."""
    file, agent, collector = find_checkpoint(source), loop.agent, loop.collector
    (policy,) = checkpoint.read(file, "policy")
    with checkpoint.reading(file):
        from_data = loop.settings.has_own_spaces
        require_matching_spaces(*stored_layouts(policy), collector.envs, from_data=from_data)
        loop.policy.load_state(policy)
        original = stored_settings(policy, file, loop.settings.algo)
        settings = loaded_settings(original, file, reads_task=False)
        saved = _section(file, "training") or _section(file, "warm_start")
        if not saved and agent.warm_start():
            saved = _from_last_checkpoint(file, settings)
        agent.inherit(saved.get("agent", {}))
        scaler = saved.get("collector", {}).get("reward_scaler")
        if scaler and collector.reward_scaler:
            collector.reward_scaler.load_moments(scaler["moments"])
        has_learned = saved.get("updates") or saved.get("pretraining")
        has_replay = has_learned or saved.get("collector", {}).get("timesteps")
    if not isinstance(agent, OffPolicy):
        return
    del saved  # Its replay is about to be read again.
    if has_replay and loop.settings.action_mask and not original.action_mask:
        notify("The saved run had no action masks, so its replay is not used.")
        has_learned = False
    elif has_replay and loop.settings.pretrain and loop.settings.pretrain.measures:
        notify(
            "The saved run's replay is not used, since holdout and fqe_steps would take it for the "
            "data. If that run learned from the held-out episodes, their errors will be too low."
        )
    elif has_replay:
        kept = agent.add_dataset(read_dataset(str(file), collector.envs))
        notify("The replay starts with %s of the saved run's steps.", f"{kept:,}")
    if not has_learned and loop.pretraining is None and (steps := agent.wait_for_replay()):
        notify("The policy plays %s steps before it learns (learning_starts).", f"{steps:,}")


def _section(file: Path, name: str) -> State:
    return checkpoint.read(file, name)[0] if checkpoint.holds(file, name) else {}


def _from_last_checkpoint(file: Path, settings: Settings) -> State:
    """For a checkpoint with only a policy, a `warm_start` section from the end of the same run.

    An actor that follows new critics loses what it has learned, however slowly it starts.
    """
    last = file.with_name("last.safetensors")
    with suppress(InputError):
        if not is_same_run(
            settings, stored_settings(_section(last, "policy"), last, settings.algo)
        ):
            warn("%s is of another run, so its critics are not used.", last)
        elif training := _section(last, "training"):
            notify("%s holds no critics, so they come from %s.", file, last)
            scaler = training["collector"]["reward_scaler"]
            return {"agent": training["agent"], "collector": {"reward_scaler": scaler}}
    warn(
        f"{file} holds no critics, so the score may fall until new ones have learned. "
        "To keep the old ones, put the run's last.safetensors beside it."
    )
    return {}
