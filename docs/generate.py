"""Writes the pages that come from the code. Run it after a change to settings or algorithms."""

import json
from pathlib import Path

import numpy as np
from gymnasium import spaces

from rollick.algorithms import ALGORITHMS
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.inference.runtime import kernels_unsupported_reason
from rollick.settings.resolve import resolve

MEMORIES, CURIOSITIES = ("none", "gru", "lstm", "trxl", "gtrxl"), ("none", "rnd")
VECTOR, IMAGE = spaces.Box(-1, 1, (3,)), spaces.Box(0, 255, (8, 8, 1), np.uint8)
NESTED = spaces.Dict(mode=spaces.Discrete(3, start=1), pair=spaces.Tuple([VECTOR, VECTOR]))
ACTIONS = {
    "Discrete": spaces.Discrete(3, start=-1),
    "Box": spaces.Box(-1, 2, (2,)),
    "MultiDiscrete": spaces.MultiDiscrete([2, 3]),
    "MultiBinary": spaces.MultiBinary(2),
}
NOTE = "`docs/generate.py` writes this page from the code."


def obstacle(algo, backend, observations, actions, **options) -> str | None:
    """Why Rollick refuses a combination, if it does."""
    algorithm = ALGORITHMS[algo]
    reason = algorithm.agent_class().actor_class.obstacle(ActionLayout(actions))
    if reason or backend == "torch":
        return reason
    settings = resolve(algorithm.settings_class(), algo, {"env": None, **options})
    return kernels_unsupported_reason(settings, ObservationLayout(observations))


def table(header, rows) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def combinations() -> str:
    def backends(algo, observations, actions, **options):
        if obstacle(algo, "torch", observations, actions, **options):
            return "refused"
        return "torch" if obstacle(algo, "kernels", observations, actions, **options) else "both"

    by_action, by_option = [], []
    for algo in ALGORITHMS:
        cells = {name: backends(algo, VECTOR, space) for name, space in ACTIONS.items()}
        taken = ACTIONS[next(name for name, cell in cells.items() if cell != "refused")]
        others = [backends(algo, space, taken) for space in (NESTED, IMAGE)]
        others += [backends(algo, VECTOR, taken, memory=name) for name in MEMORIES[1:]]
        by_action.append([f"`{algo}`", *cells.values()])
        by_option.append([f"`{algo}`", *others, backends(algo, VECTOR, taken, curiosity="rnd")])
    options = ["Nested spaces", "Images", *(f"`{name}`" for name in (*MEMORIES[1:], "rnd"))]
    return f"""# What combines

{NOTE}

A cell names the [backends](algorithms.md#backends-and-devices) that run it. Options combine freely,
on the backends that all of them have. `make test` and `make stress` train, save, load and exactly
resume each combination, or check that it is refused with the reason.

## Action spaces

{table(["Algorithm", *(f"`{name}`" for name in ACTIONS)], by_action)}

## Observations, memory and curiosity

{table(["Algorithm", *options], by_option)}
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
