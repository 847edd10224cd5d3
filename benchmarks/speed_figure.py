"""Draws the first table of docs/results.md, where `speed.py`'s figures stand."""

from pathlib import Path

from rollick.studies.figures import drawing

DOCS = Path(__file__).parents[1] / "docs"
LIBRARIES = {"Rollick": "C0", "SBX": "C1", "Stable-Baselines3": "grey"}


def speeds() -> dict[str, dict[str, float]]:
    """By case, each library's as a multiple of Stable-Baselines3's."""
    table = (DOCS / "results.md").read_text(encoding="utf-8").partition("| Case | Settings |")[2]
    cases = {}
    for line in table.partition("\n\n")[0].splitlines()[2:]:
        case, _, _, over_sb3, over_sbx, *_ = (cell.strip(" x") for cell in line.split("|")[1:])
        sbx = {"SBX": float(over_sb3) / float(over_sbx)} if over_sbx else {}
        cases[case] = {"Rollick": float(over_sb3), **sbx, "Stable-Baselines3": 1}
    return cases


if __name__ == "__main__":
    cases = speeds()
    with drawing(DOCS / "images/speed.png", 8, 5.5) as figure:
        axes, handles = figure.add_subplot(xlabel="Steps a second, over Stable-Baselines3's"), {}
        for row, own in enumerate(cases.values()):
            for place, (library, speed) in enumerate(own.items()):
                middle = row + 0.28 * (place - (len(own) - 1) / 2)
                handles[library] = axes.barh(middle, speed, 0.26, color=LIBRARIES[library])
                if speed != 1:
                    axes.bar_label(handles[library], [f"{speed:.2g}x"], padding=3)
        axes.set_yticks(range(len(cases)), cases)
        axes.set_ylim(len(cases) - 0.5, -0.5)
        axes.grid(False, axis="y")
        axes.legend([handles[each] for each in LIBRARIES], LIBRARIES, loc="upper right")
