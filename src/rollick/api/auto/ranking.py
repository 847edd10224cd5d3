"""How many candidates each round has, and which.

It is successive halving (Jamieson and Talwalkar, arXiv 1502.07943) in seconds, in which a score
counts only once it stands out from that of random actions.
"""

import math

from rollick.api.auto.record import Entry
from rollick.api.auto.survey import Returns, Survey
from rollick.training.evaluation import Evaluation, rank, summary

_SHORTEST_TURN = 6.0
"""In seconds. Less shows only which candidate starts fastest."""
MOST_CANDIDATES = 6
_ONE_HEAT, _ALL_HEATS = 0.3, 0.45
"""Shares of the time, for the rounds before the last."""
_SIGMAS, _FEWEST_EPISODES = 2, 3
_LATE_STARTERS = {"memory": 0.15, "long": 0.05}
"""What such a candidate is allowed to lag by, as a share of the leader's gain."""


def round_sizes(candidates: int, workers: int, seconds: float) -> list[int]:
    """For as many candidates as there is time to judge. The last round has one for each worker."""
    for count in range(min(candidates, max(MOST_CANDIDATES, workers)), workers, -1):
        sizes = [count]
        while sizes[-1] > workers:
            sizes.append(workers * math.ceil(sizes[-1] / 2 / workers))
        if round_ends(len(sizes))[0] * seconds / math.ceil(count / workers) >= _SHORTEST_TURN:
            return sizes
    return [min(candidates, workers)]


def round_ends(rounds: int) -> list[float]:
    """As shares of the time."""
    heats = _ONE_HEAT if rounds == 2 else _ALL_HEATS
    return [*(heats * done / (rounds - 1) for done in range(1, rounds)), 1.0]


def score(entry: Entry) -> Returns | None:
    """Of training or of its latest evaluation, whichever is surely higher.

    Exploration holds its training back, and a habit can trap its likeliest actions. An evaluation's
    few episodes may all be lucky, so they are taken to vary at least as much as training's.
    """
    training, played = entry.training, Returns.of(entry.latest.returns if entry.latest else ())
    if training is None or played is None:
        return training or played
    played = played.model_copy(update={"std": max(played.std, training.std)})
    return played if played.mean - _SIGMAS * played.error > training.mean else training


def has_learned(entry: Entry, survey: Survey) -> bool:
    own, random = score(entry), survey.returns
    if own is None or random is None:
        return own is not None
    is_first_reward = survey.is_sparse and own.highest > random.highest and not random.error
    return is_first_reward or own.mean - random.mean > _SIGMAS * math.hypot(own.error, random.error)


def ranked(entries: list[Entry], survey: Survey) -> list[Entry]:
    """Those that have not failed, best first. With nothing to show, they keep their order."""
    sound = [each for each in entries if each.error is None]
    means = {x.name: own.mean for x in sound if has_learned(x, survey) and (own := score(x))}
    leader = max(means.values(), default=0)
    gain = leader - (survey.returns.mean if survey.returns else min(means.values(), default=0))

    def promise(entry: Entry) -> tuple[int, bool, bool, float]:
        if (mean := means.get(entry.name)) is None:
            return entry.rounds, False, False, 0
        allowance = sum(_LATE_STARTERS.get(each, 0) for each in entry.name.split("+"))
        is_leader = entry.name == max(means, key=means.__getitem__)
        return entry.rounds, True, is_leader, mean + max(entry.rise, 0) + allowance * gain

    return sorted(sound, key=promise, reverse=True)


def survivors(entries: list[Entry], survey: Survey, places: int) -> list[Entry]:
    """The best, but SAC keeps one of several places if the look has put it first.

    It starts slowly where the first thing to learn is to stand still, and most often ends best.
    """
    best = ranked(entries, survey)
    sac = next((x for x in best if x.name.startswith("sac") and x.rounds == best[0].rounds), None)
    if sac and sac not in best[:places] and places > 1 and entries[0].name.startswith("sac"):
        return [*best[: places - 1], sac]
    return best[:places]


def is_clearly_better(first: Evaluation, second: Evaluation) -> bool:
    """Of several evaluations the best is partly the luckiest, so a small lead shows nothing."""
    error = math.hypot(*(each.std_return / each.episodes**0.5 for each in (first, second)))
    if min(first.episodes, second.episodes) < _FEWEST_EPISODES:
        return False
    is_ahead = first.mean_return - second.mean_return > _SIGMAS * error
    return is_ahead and rank(summary(first)) > rank(summary(second))


def best_of(evaluations: list[Evaluation]) -> int:
    """By success rate, and then by the episodes that all have played. The first wins a tie."""
    count = min(each.episodes for each in evaluations)
    keys = [(each.success_rate or 0, math.fsum(each.returns[:count])) for each in evaluations]
    return keys.index(max(keys))
