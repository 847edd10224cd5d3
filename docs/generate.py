"""Writes the pages that come from the code. Run it after a change to settings or algorithms."""

import json
from pathlib import Path

import numpy as np
from gymnasium import spaces

from rollick.algorithms import ALGORITHMS, require_own_settings
from rollick.envs.spaces.actions import ActionLayout
from rollick.errors import InputError
from rollick.settings.resolve import resolve

MEMORIES = "none", "gru", "lstm", "trxl", "gtrxl", "mamba2", "mingru"
CURIOSITIES = "none", "rnd", "episodic", "noveld", "e3b"
VECTOR, IMAGE = spaces.Box(-1, 1, (3,)), spaces.Box(0, 255, (8, 8, 1), np.uint8)
NESTED = spaces.Dict(mode=spaces.Discrete(3, start=1), pair=spaces.Tuple([VECTOR, VECTOR]))
ACTIONS = {
    "Discrete": spaces.Discrete(3, start=-1),
    "Box": spaces.Box(-1, 2, (2,)),
    "MultiDiscrete": spaces.MultiDiscrete([2, 3]),
    "MultiBinary": spaces.MultiBinary(2),
    "Dict of Box": spaces.Dict(arm=VECTOR, grip=spaces.Box(0, 5, ())),
    "Mixed Dict": spaces.Dict(
        mode=spaces.Discrete(3, start=1), pair=spaces.Tuple([VECTOR, spaces.MultiBinary(2)])
    ),
}
NOTE = "`docs/generate.py` writes this page from the code."


def unsupported_reason(algo, actions, observations=VECTOR, **options) -> str | None:
    """Why Rollick refuses a combination, if it does."""
    algorithm, layout = ALGORITHMS[algo], ActionLayout(actions)
    try:
        require_own_settings(algo, options)
        resolve(algorithm.settings_class(), algo, {"env": None, **options})
    except InputError as error:
        return str(error)
    if options.get("action_mask") and layout.is_continuous:
        return "action_mask is for discrete actions"
    reason = algorithm.unsupported_reason(layout)
    return reason or ("not of images" if algo == "td7" and observations is IMAGE else None)


def table(header, rows) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def combinations() -> str:
    def cell(algo, actions, kinds=({},)):
        (is_refused,) = {bool(unsupported_reason(algo, actions, **each)) for each in kinds}
        return "refused" if is_refused else "yes"

    options = {"`memory`": [{"memory": name} for name in MEMORIES[1:]]}
    options |= {"`curiosity`": [{"curiosity": name} for name in CURIOSITIES[1:]]}
    switches = "previous_action", "layer_norm", "prioritized_replay", "action_mask"
    options |= {f"`{name}`": [{name: True}] for name in switches}
    options |= {"`critic_only`": [{"critic_only": "mode"}]}
    by_action, by_option = [], []
    for algo in ALGORITHMS:
        cells = {name: cell(algo, space) for name, space in ACTIONS.items()}
        taken = ACTIONS[next(name for name, each in cells.items() if each == "yes")]
        by_action.append([f"`{algo}`", *cells.values()])
        by_option.append([f"`{algo}`", *(cell(algo, taken, each) for each in options.values())])
    return f"""# What combines

{NOTE}

Options combine freely. Each works with vectors, images and nested observations, on both
[backends](speed.md#backends-and-devices). `make test` and `make stress` train, save, load and
exactly resume each algorithm with each memory, action space and kind of curiosity, and each memory
with each curiosity, or check that it is refused with the reason.

## Action spaces

{table(["Algorithm", *ACTIONS], by_action)}

## Options

{table(["Algorithm", *options], by_option)}

`action_mask` needs an action with a discrete part, and `critic_only` a Dict of observations.
With `her`, `previous_action` must leave out the reward. `td7` learns its own embedding of a vector
of state, so it also refuses images, `grid_cnn` and an encoder of your own.
Every algorithm takes a `time_budget`, and exports as ONNX and as C. [`auto`](auto.md) takes every
action space.
"""


def reference() -> str:
    kinds = {algo: each.settings_class() for algo, each in ALGORITHMS.items()}
    defaults = {algo: kind(algo=algo, env=None).written() for algo, kind in kinds.items()}
    shared, others = [], []
    for name in dict.fromkeys(name for each in defaults.values() for name in each):
        if name in ("algo", "env"):
            continue
        owners, values, meanings = [algo for algo in kinds if name in defaults[algo]], {}, {}
        for algo in owners:
            value = defaults[algo][name]
            text = "None" if value is None else f"`{json.dumps(value)}`".replace('"', "")
            values.setdefault(text, []).append(algo)
            meanings.setdefault(" ".join(kinds[algo].description(name).split()), []).append(algo)
        row = [f"`{name}`", by_algorithm(values), by_algorithm(meanings)]
        if len(owners) == len(kinds):
            shared.append(row)
        else:
            others.append([row[0], ", ".join(owners), *row[1:]])
    return f"""# Settings reference

{NOTE} The defaults are those before any [preset](settings.md).

## Every algorithm

{table(["Setting", "Default", "Means"], shared)}

## Some algorithms

{table(["Setting", "For", "Default", "Means"], others)}
"""


def by_algorithm(texts: dict[str, list[str]]) -> str:
    texts = {text: algos for text, algos in texts.items() if text}
    usual = max(texts, key=lambda text: len(texts[text]), default="")
    others = [f"{', '.join(algos)}: {text}" for text, algos in texts.items() if text != usual]
    return "<br>".join([usual, *others])


PAGES = {"combinations.md": combinations, "reference.md": reference}

if __name__ == "__main__":
    for file, page in PAGES.items():
        Path(__file__).with_name(file).write_text(page(), encoding="utf-8")
