"""How many agents of DLR-RM/rl-trained-agents import, and what they score beside RL Zoo's table."""

import argparse
import collections
import tempfile
from pathlib import Path

import rollick

from learning import play


def published_scores(page: Path) -> dict[tuple[str, str], float]:
    """The mean returns in the Zoo's `benchmark.md`, by algorithm and environment."""
    rows = [[cell.strip() for cell in line.split("|")] for line in page.read_text().splitlines()]
    _header, _rule, *body = (row[1:4] for row in rows if len(row) > 4)
    return {(algo, env): float(mean) for algo, env, mean in body}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 50 else f"{value:.1f}"


def print_table(cells: dict[tuple[str, str], str]) -> None:
    algos, envs = (sorted(set(names)) for names in zip(*cells, strict=True))
    print(f"| Task | {' | '.join(map(str.upper, algos))} |\n{'|---' * (len(algos) + 1)}|")
    for env in envs:
        print(f"| {env} | {' | '.join(cells.get((algo, env), '') for algo in algos)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", type=Path, help="a clone of rl-trained-agents")
    parser.add_argument("benchmark", type=Path, help="benchmark.md of rl-baselines3-zoo")
    parser.add_argument("--steps", type=int, default=10_000, help="about so many for each agent")
    arguments, counts, cells = parser.parse_args(), collections.Counter(), {}
    published = published_scores(arguments.benchmark)
    for path in sorted(arguments.agents.glob("*/*/*-v*.zip")):
        key = path.parents[1].name, path.stem
        with tempfile.TemporaryDirectory() as folder:
            try:
                policy = rollick.import_sb3(path, log_folder=folder, verbose=0).policy
            except rollick.InputError as error:
                counts["are refused"] += 1
                print(*key, "is refused:", error, flush=True)
                continue
        counts["import"] += 1
        episodes = max(10, round(arguments.steps / play(policy, 1).mean_length))
        cells[key] = number(play(policy, min(episodes, 100)).mean_return)
        cells[key] += f" ({number(published[key])})" if key in published else ""
        print(*key, "on", policy.settings.env, "scores", cells[key], flush=True)
    print_table(cells)
    print(", and ".join(f"{count} {outcome}" for outcome, count in counts.items()))


if __name__ == "__main__":
    main()
