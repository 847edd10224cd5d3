"""The public interface as a tree of facts, to which later releases may only add.

It is read as a user meets it, so it does not depend on which module holds what.
"""

import argparse
import inspect
import json
import re
import runpy
from contextlib import closing, suppress
from unittest import mock

import gymnasium
import yaml

import rollick
import rollick.robot

ALGORITHMS = ("ppo", "a2c", "maa2c", "reinforce", "dqn", "sac", "tqc", "td3", "ddpg")
MEMBERS = {
    "Run": "path timesteps seconds backend evaluation",
    "Policy": "predict observation_space action_space",
    "Evaluation": "mean_return std_return mean_length success_rate episodes returns lengths",
    "Collection": "path timesteps episodes mean_return",
    "Episode": "env_index total_reward length success",
    "Training": "path policy timesteps n_timesteps updates episodes progress info notes stop",
    "Callback": "on_start on_step on_episode on_update on_evaluation on_checkpoint on_end",
    "CompiledEnv": "constants begin advance observe reset step",
    "Controller": "__call__ reset",
}
"""Those that the manual lists."""
QUIET = {"preset": "none", "verbose": 0, "device": "cpu", "seed": 0, "num_threads": 1}


def breaches(released, present, path=""):
    """What `present` has lost or changed. It may have more of anything but what is `required`."""
    if isinstance(released, dict) and isinstance(present, dict):
        for key, fact in released.items():
            if key not in present:
                yield f"{path}/{key} is gone"
            else:
                yield from breaches(fact, present[key], f"{path}/{key}")
    elif path.endswith("/required"):
        yield from (f"{path} has gained {name}" for name in present if name not in released)
    elif released != present:
        yield f"{path} was {released!r}, and is {present!r}"


def names():
    found = {name: getattr(rollick, name) for name in rollick.__all__}
    found |= {name: getattr(rollick.robot, name) for name in rollick.robot.__all__}
    facts = {}
    for name, value in found.items():
        facts[name] = {}
        if inspect.isfunction(value) or name == "Controller":
            facts[name] |= _signature(value)
        if inspect.isclass(value):
            public = {*found.values(), Exception, KeyboardInterrupt, gymnasium.Env, tuple}
            facts[name]["bases"] = _set(each.__name__ for each in value.mro()[1:] if each in public)
    for name, example in _examples().items():
        facts[name]["members"] = {
            member: _signature(value) if callable(value := getattr(example, member)) else {}
            for member in MEMBERS[name].split()
            if hasattr(example, member)
        }
    facts["Episode"]["unpacks_to"] = list(rollick.Episode._fields)
    return facts


def _examples():
    """Instances, since a class need not declare its attributes."""
    seen = []

    class Watcher(rollick.Callback):
        def on_episode(self, training, episode):
            seen[:] = training, episode

    run = rollick.train("a2c", "CartPole-v1", n_timesteps=100, callback=Watcher(), **QUIET)
    made = rollick.load(run.path), rollick.collect(None, "CartPole-v1", 5)
    blank = rollick.Callback(), rollick.CompiledEnv(), rollick.robot.Controller()
    return {
        name: each
        for each in (run, run.evaluation, *seen, *made, *blank)
        for name in MEMBERS
        if isinstance(each, getattr(rollick.robot if name == "Controller" else rollick, name))
    }


def _signature(function):
    facts = {"parameters": {}, "required": []}
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            facts[f"takes_any_{each.kind.name.lower()}"] = True
            continue
        own = facts["parameters"][each.name] = {}
        if each.kind != each.KEYWORD_ONLY:
            own["position"] = position
        if each.kind != each.POSITIONAL_ONLY:
            own["by_keyword"] = True
        if each.default is each.empty:
            facts["required"].append(each.name)
        else:
            own["default"] = each.default
    return facts


def environments():
    facts = {}
    for name, spec in gymnasium.registry.items():
        if spec.namespace == "rollick" or "NoVel-" in name:
            with closing(gymnasium.make(name)) as env:
                facts[name] = {
                    "max_episode_steps": spec.max_episode_steps,
                    "observation_shape": list(env.observation_space.shape),
                    "action_space": str(env.action_space),
                }
                if spec.namespace == "rollick":
                    facts[name] |= _signature(type(env.unwrapped))
                if "TwoWheel" in name:
                    facts[name]["arguments"] = dict(env.unwrapped.options)
    return facts


def settings():
    """What `settings.yaml` says where nothing is given, or only the switch of one section."""
    data = {
        env: str(rollick.collect(None, env, 20, f"{env}.npz").path)
        for env in ("CartPole-v1", "Pendulum-v1")
    }
    facts = {}
    for algo in ALGORITHMS:
        env = "CartPole-v1" if algo == "dqn" else "Pendulum-v1"
        facts[algo] = plain = _written(algo, env)
        switches = [{"memory": "gru"}, {"curiosity": "rnd"}, {"pretrain_buffer": data[env]}]
        if algo == "ppo":
            switches += [{"memory": "trxl"}, {"normalize": True}]
            switches += [{"env": "ALE/Pong-v5", "atari": True}]
            switches += [{"env": "MiniGrid-Empty-5x5-v0", "minigrid": "pixels"}]
        if algo == "sac":
            switches += [{"env": "released.user_code:released/Reach-v0", "her": True}]
        for switch in switches:
            written = _written(algo, **{"env": env} | switch)
            label = " ".join(f"{key}:{value}" for key, value in switch.items())
            facts[f"{algo} {label}"] = {
                key: value for key, value in written.items() if value != plain.get(key)
            }
    return facts


class _StopAtOnce(rollick.Callback):
    def on_start(self, training):
        training.stop()


def _written(algo, env, **given):
    run = rollick.train(algo, env, preset="none", callback=_StopAtOnce(), **given)
    values = yaml.safe_load((run.path / "settings.yaml").read_text())
    # The seed is drawn, the threads follow the machine, and the callback is this module's.
    return values | dict.fromkeys(("seed", "num_threads", "callback", "format_version"), "varies")


def flags():
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse,
        suppress(SystemExit),
    ):
        parse.side_effect = SystemExit
        runpy.run_module("rollick", run_name="__main__")
    return _command(parse.call_args.args[0])


def _command(parser):
    facts, position = {"required": []}, 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            facts |= {name: _command(each) for name, each in action.choices.items()}
            continue
        position += not action.option_strings
        spellings = action.option_strings or [f"argument {position}"]
        facts |= dict.fromkeys(spellings, _flag(action))
        facts["required"] += spellings * action.required
    return facts


def _flag(action):
    counts = {None: "1", "?": "0 1", "+": "1 many", "*": "0 1 many"}
    facts = {"values": _set(counts.get(action.nargs, str(action.nargs)).split())}
    if action.choices:
        facts["choices"] = _set(action.choices)
    is_unset = action.default in (None, [], argparse.SUPPRESS)
    facts["default"] = None if is_unset else str(action.default)
    # Such a flag leaves its default to the code behind it, and may state that in its help.
    if is_unset and (stated := re.search(r"(?:^|\()default: (\S+?)\)?$", action.help or "")):
        facts["stated_default"] = stated[1]
    return facts


def _set(items):
    """As a mapping, which may grow."""
    return dict.fromkeys(items, True)


PARTS = {each.__name__: each for each in (names, environments, settings, flags)}


def describe(part):
    """One of `PARTS`, as JSON holds it. It writes runs to the working folder."""
    return json.loads(json.dumps(PARTS[part]()))
