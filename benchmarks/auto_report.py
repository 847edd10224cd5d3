"""The table and the figure of `auto.py`'s results.

A normalised score runs from 0 for random actions to 1 for the task's threshold.
"""

import statistics
from pathlib import Path

from rollick.studies.figures import drawing

from auto import SECONDS, read
from suite import HELD_OUT, TASKS, TUNED

FIGURE = Path(__file__).parents[1] / "docs/images/auto.png"
LEVEL = 0.05
"""A normalised score that is behind by less is level."""
LINES = {"auto": "auto", "sb3-ppo": "SB3's PPO", "sb3-replay": "SB3's SAC or DQN"}
ROWS = read()


def attempts(name: str, contestant: str) -> list[dict]:
    """Those on the processor that made the latest."""
    rows = [each for each in ROWS if (each["task"], each["contestant"]) == (name, contestant)]
    return [each for each in rows if each["processor"] == rows[-1]["processor"]]


def mean(name: str, contestant: str) -> float | None:
    scores = [each["score"] for each in attempts(name, contestant)]
    return statistics.fmean(scores) if scores else None


def random_return(name: str) -> float:
    return statistics.fmean(each["chance"] for each in attempts(name, "auto"))


def normalised(name: str, contestant: str) -> float:
    task = TASKS[name]
    chance = random_return(name) if task.score == "mean_return" else 0
    return (mean(name, contestant) - chance) / (task.threshold - chance)


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def print_table(names: list[str]) -> None:
    print("| Task | Threshold | `auto` | By seed | Its choices | Preset | SB3's PPO | SAC or DQN |")
    print("|---" * 8 + "|")
    for name in names:
        own = attempts(name, "auto")
        cells = [name + " *" * (name in HELD_OUT), number(TASKS[name].threshold)]
        cells += [number(mean(name, "auto")), ", ".join(number(each["score"]) for each in own)]
        cells += [", ".join(dict.fromkeys(each["choice"] for each in own))]
        cells += [number(mean(name, each)) for each in SECONDS if each != "auto"]
        print(f"| {' | '.join(cells)} |")


def print_summary(names: list[str]) -> None:
    for label, part in {"Tuned": TUNED, "Held out": HELD_OUT}.items():
        reached = [normalised(name, "auto") >= 1 for name in names if name in part]
        print(f"{label}: {sum(reached)} of {len(reached)} reach their threshold")
    rivals = "sb3-ppo", "sb3-replay"
    leads = [
        normalised(name, "auto") - max(normalised(name, each) for each in rivals)
        for name in names
        if all(attempts(name, each) for each in rivals)
    ]
    ahead, behind = (sum(sign * each >= LEVEL for each in leads) for sign in (1, -1))
    print(f"Beside SB3 on {len(leads)} tasks: ahead on {ahead}, and behind on {behind}")
    if with_preset := [name for name in names if attempts(name, "preset")]:
        shares = [normalised(name, "auto") / normalised(name, "preset") for name in with_preset]
        own, theirs = (sum(normalised(x, each) for x in with_preset) for each in ("auto", "preset"))
        print(f"{own / theirs:.0%} of the presets' normalised score, on {len(shares)} tasks")
        print(f"By task: lowest {min(shares):.0%}, median {statistics.median(shares):.0%}")


def draw(names: list[str]) -> None:
    with drawing(FIGURE, 11, 6.5) as figure:
        panels, handles = figure.subplots(3, 6, sharex=True).ravel(), {}
        for axes, name in zip(panels, names, strict=False):
            axes.set(title=name + " *" * (name in HELD_OUT), xscale="log", xlim=(4, 700))
            axes.set_xticks([10, 120, 600], ["10 s", "2 min", ""])
            axes.ticklabel_format(axis="y", scilimits=(-3, 5))
            if TASKS[name].score == "mean_return":
                line = axes.axhline(TASKS[name].threshold, color="grey", linestyle=":")
                handles["Threshold"] = line
            handles["Random actions"] = axes.axhline(random_return(name), color="grey", lw=0.8)
            for color, (contestant, label) in enumerate(LINES.items()):
                for each in attempts(name, contestant):
                    (handles[label],) = axes.plot(*zip(*each["curve"], strict=True), f"C{color}")
        figure.legend(handles.values(), handles, loc="outside upper center", ncols=5)
        figure.supxlabel("Wall time")
        figure.supylabel("Return")


if __name__ == "__main__":
    measured = [name for name in TASKS if attempts(name, "auto")]
    print_table(measured)
    print_summary(measured)
    draw(measured)
