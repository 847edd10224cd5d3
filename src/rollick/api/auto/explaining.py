"""What `auto` has seen and chosen, in a few plain lines."""

from rollick.api.auto import candidates, ranking
from rollick.api.auto.record import Entry, Record
from rollick.api.auto.survey import Survey
from rollick.settings.budget import duration
from rollick.training.evaluation import Evaluation

_NEARLY_ALL = 0.95


def findings(record: Record, budget: float) -> list[str]:
    survey, names = record.survey, [each.name for each in record.entries]
    step = f"A step takes {1000 * survey.step_seconds:.2g} ms"
    if survey.returns is None:
        lines = [f"{step}, and no episode ended while random actions were tried."]
    else:
        played = f"{survey.returns.mean:.4g} in {survey.episode_length:.0f} steps"
        lines = [f"{step}, and random actions earn {played}."]
    lines += _signs(survey)
    if len(names) > 1:
        return [*lines, f"The candidates are {', '.join(names)}."]
    reason = candidates.why_no_race(survey, budget) or "There is no time to compare learners"
    return [*lines, f"{reason}, so all the time goes to {candidates.described(names[0])}."]


def _signs(survey: Survey) -> list[str]:
    signs = {
        "The reward is sparse, which calls for more exploration.": survey.is_sparse,
        "The observation hides part of the state, which calls for a memory.": survey.hides_state,
        "It has goals, which calls for hindsight replay.": survey.has_goals,
        "Its action masks are used.": survey.has_masks,
    }
    return [*filter(signs.get, signs)]


def standings(record: Record, seconds: float) -> str:
    ranked = ranking.ranked(record.entries, record.survey)
    scores = ", ".join(_standing(x, record.survey) for x in ranked if x.rounds >= record.round)
    return f"After {duration(seconds)}: {scores}. Going on with {', '.join(record.field)}."


def verdict(record: Record, winner: Entry, steps: int, evaluation: Evaluation | None) -> list[str]:
    result = f": {evaluation}" if evaluation else ""
    lines = [f"The choice is {candidates.described(winner.name)}, after {steps:,} steps{result}."]
    if steps < _NEARLY_ALL * winner.timesteps:
        lines.append(f"It went on to {winner.timesteps:,} steps, but was no better for them.")
    others = [each for each in record.entries if each.name != winner.name]
    if others:
        parts = (f"{_standing(x, record.survey)} after {duration(x.seconds)}" for x in others)
        lines.append(f"The others: {', '.join(parts)}.")
    if record.survey.returns and not any(
        ranking.has_learned(each, record.survey) for each in record.entries
    ):
        lines.append("No candidate is clearly better than random actions yet. Give it more time.")
    return lines


def _standing(entry: Entry, survey: Survey) -> str:
    if entry.error or (score := ranking.score(entry)) is None:
        return f"{entry.name} {'failed' if entry.error else 'had no score'}"
    return f"{entry.name} {score.mean:.4g}" + " (no better than random)" * (
        not ranking.has_learned(entry, survey)
    )
