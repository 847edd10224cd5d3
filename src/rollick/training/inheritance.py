"""Starting a new run from what a saved one has learned."""

from rollick.agents.replay_agent import ReplayAgent
from rollick.notices import notify
from rollick.training import checkpoint
from rollick.training.datasets import read_dataset
from rollick.training.loop import Loop
from rollick.training.policy import require_fit, stored_layouts
from rollick.training.run_folder import find_checkpoint


def inherit(loop: Loop, source: str) -> None:
    """Take over the weights and normalisers and, from a last checkpoint, the critics and replay."""
    file, agent, collector = find_checkpoint(source), loop.agent, loop.collector
    (policy,) = checkpoint.read(file, "policy")
    with checkpoint.reading(file):
        require_fit(*stored_layouts(policy), collector.envs)
        loop.policy.load_state(policy)
        training = (
            checkpoint.read(file, "training")[0] if checkpoint.holds(file, "training") else {}
        )
        scaler = training.get("collector", {}).get("reward_scaler")
        if scaler and collector.reward_scaler:
            ours = collector.reward_scaler.state()
            collector.reward_scaler.load_state(ours | {"moments": scaler["moments"]})
        if not isinstance(agent, ReplayAgent):
            return
        agent.inherit(training.get("agent", {}))
    if not training:
        notify("%s holds only a policy, so any critics and the replay start anew.", file)
    elif training["collector"]["timesteps"] or training.get("pretraining"):
        del training  # Its replay is about to be read again.
        kept = agent.absorb(read_dataset(str(file), collector.envs))
        notify("The replay starts with %s of the saved run's steps.", f"{kept:,}")
