"""Bringing a resumed run's environments to where they were, with the changes of its callbacks."""

import functools
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FunctionType, MethodType

from rollick.arrays import State
from rollick.envs.vector import change_log
from rollick.envs.vector.changes import Change
from rollick.envs.vector.group import EnvFailure, EnvGroup
from rollick.errors import InputError
from rollick.notices import notify, warn
from rollick.training.callbacks import Callback
from rollick.training.collector import Collector


def restore_envs(
    collector: Collector, state: State, seed: int, *, replays: bool, allowed: Collection[str]
) -> str | None:
    """Returns why their open episodes are lost, if they are. They get the changes in any case.

    Of the methods that the checkpoint names, only the `allowed` ones may be called.
    """
    envs, log = collector.envs, collector.envs.changes
    if state.get("changes") is not None:
        log.load_state(state["changes"])
    if replays and (unknown := _names(x for x in log.changes if x.is_call) - {*allowed}):
        raise InputError(
            f"resuming would call these methods of the environment again, as the checkpoint says: "
            f"{_listed(unknown)}. None of the run's callbacks names them in a call_env. Pass that "
            f"callback again or, if you trust the run, add --allow-env-calls "
            f"{' '.join(sorted(unknown))}; in Python, allow_env_calls={sorted(unknown)}."
        )
    _announce(envs, replays)
    if replays:
        reason = collector.replay(state)
    else:
        reason = None if state["seed"] is not None else "replay_on_resume is off"
    if log.is_pending:
        _apply_at_once(envs, seed, replays)
    return reason


def methods_called_by(callbacks: Iterable[Callback]) -> set[str]:
    """The text in the callbacks' functions that use `call_env`.

    Their code is the user's, and so is the consent to call what it names. Their arguments may come
    from the run's own files, and give none.
    """
    return {
        constant
        for callback in callbacks
        for code in _code_of(callback)
        if "call_env" in code.co_names
        for constant in code.co_consts
        if isinstance(constant, str)
    }


def _code_of(callback: Callback) -> Iterator[CodeType]:
    """Its methods, the functions that it holds, and those of their modules that they refer to."""
    waiting = [x for each in (callback, *type(callback).__mro__) for x in vars(each).values()]
    seen = set()
    while waiting:
        match item := waiting.pop():
            case MethodType() | staticmethod() | classmethod():
                waiting.append(item.__func__)
            case functools.partial():
                waiting.append(item.func)
            case FunctionType() if item not in seen:
                seen.add(item)
                waiting.append(getattr(item, "__wrapped__", None))
                for code in _nested(item.__code__):
                    yield code
                    used = map(item.__globals__.get, code.co_names)
                    functions = (x for x in used if isinstance(x, FunctionType))
                    waiting += [x for x in functions if x.__module__ == item.__module__]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _announce(envs: EnvGroup, replays: bool) -> None:
    changes = envs.changes.changes
    latest = {change.name: change for change in changes}.values()
    lost = _names(x for x in (*latest, *(x for x in changes if x.is_call)) if not x.is_storable)
    skipped = _names(x for x in changes if x.is_call and not replays) - lost
    if made := _names(changes) - lost - skipped:
        notify("The environments get the run's changes again: %s.", _listed(made))
    if lost:
        warn("these changes had values that could not be stored, and are lost: %s.", _listed(lost))
    if skipped:
        warn(
            "replay_on_resume is off, so these methods are not called again: %s.", _listed(skipped)
        )
    if envs.changes.is_thinned and replays:
        warn(
            f"the run made over {change_log.MAX_EARLIER:,} changes with call_env, and the oldest "
            "are not repeated. It goes on exactly only if a call replaces the effect of earlier "
            "ones. set_env_attr has no such limit."
        )


def _apply_at_once(envs: EnvGroup, seed: int, calls: bool) -> None:
    """For environments that are about to start anew."""
    log, problems = envs.changes, {}
    changes = [x for x in log.changes if x.is_storable and (calls or not x.is_call)]
    was_thinned = log.is_thinned
    log.clear()
    log.is_thinned = was_thinned
    is_started = not calls
    for change in changes:
        try:
            # A method may need an episode, and `reset` may be what makes an attribute.
            if not is_started and (change.is_call or envs.unsupported_reason(change.name, False)):
                is_started = True
                envs.start(seed)
            if reason := envs.unsupported_reason(change.name, change.is_call):
                raise InputError(reason)
            envs.apply(change._replace(generators=None))
        except EnvFailure as failure:
            problems[change.name] = f"{failure.problem}."
        except InputError as error:
            problems[change.name] = str(error)
    for name, problem in problems.items():
        warn("the run's change to %s is not made again: %s", name, problem)


def _names(changes: Iterable[Change]) -> set[str]:
    return {change.name for change in changes}


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))
