"""An Optuna study that several processes share, any of which may be killed."""

import os
import random
import re
import socket
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from rollick.errors import InputError
from rollick.extras import import_extra
from rollick.runs.storage import FORMAT_VERSION, check_version
from rollick.studies.journal import open_journal

HEARTBEAT_SECONDS = 30
_HEARTBEAT_TIMEOUT = 600
"""After this long without a heartbeat, a trial on another machine counts as lost."""
_TRIES_TO_OPEN = 4


def load_optuna() -> Any:
    optuna = import_extra("optuna", "tune")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
    return optuna


def open_study(storage: str, name: str, *, creates: bool = True) -> Any:
    """`storage` is a database's URL, or else the path of a journal file."""
    optuna = load_optuna()
    for tries_left in reversed(range(_TRIES_TO_OPEN)):
        try:
            backend = storage if "://" in storage else open_journal(optuna, Path(storage), creates)
            if not creates:
                return optuna.load_study(study_name=name, storage=backend)
            return optuna.create_study(
                storage=backend, study_name=name, direction="maximize", load_if_exists=True
            )
        except Exception as error:
            # Processes that start together race to make a new database's tables.
            if not (tries_left and "://" in storage):
                reason = "it has no such study" if isinstance(error, KeyError) else str(error)
                shown = re.sub(r"(://[^:/@]*):\S*@", r"\1:***@", f"{storage}: {reason}")
                raise InputError(
                    f"cannot open the study {name} in {shown.splitlines()[0].rstrip('.')}."
                ) from None
            time.sleep(random.SystemRandom().uniform(0.1, 1))
    raise AssertionError("the last try returns or raises")


def original_task(study: Any, task: dict[str, Any]) -> dict[str, Any]:
    """The settings and search space that the study began with: `task`, if it is new."""
    if "rollick" not in study.user_attrs:
        if any(trial.state.is_finished() for trial in study.trials):
            raise InputError(
                f"{study.study_name} is not a study of Rollick's. Give another --study-name."
            )
        study.set_user_attr("rollick", {"format_version": FORMAT_VERSION, **task})
    stored = dict(study.user_attrs["rollick"])
    check_version(stored.pop("format_version"), study.study_name)
    return stored


def claim(study: Any, budget: int | None) -> Any:
    """A trial of this process's own, or None once the study has `budget` of them."""
    _recover(study)
    trials = _counted(study)
    if budget is not None and len(trials) >= budget and not any(map(_is_waiting, trials)):
        return None
    trial = study.ask()
    owner = [socket.gethostname(), os.getpid(), psutil.Process().create_time()]
    trial.set_user_attr("owner", owner)
    # Others may have asked at the same moment. The numbers that the storage gave settle it.
    if budget is not None and sum(each.number < trial.number for each in _counted(study)) >= budget:
        trial.set_user_attr("dropped", "over the budget")
        study.tell(trial, state=load_optuna().trial.TrialState.FAIL)
        return None
    return trial


def requeue(study: Any, number: int) -> None:
    """Close a trial that cannot finish, and queue its values for whoever asks next."""
    optuna, frozen = load_optuna(), study.get_trials(deepcopy=False)[number]
    # If two processes try at once, the storage lets only one of them close it.
    with suppress(ValueError, optuna.exceptions.UpdateFinishedTrialError):
        study.tell(number, state=optuna.trial.TrialState.FAIL)
        study.enqueue_trial(frozen.params, {"repeats": number})


def is_running(trial: Any) -> bool:
    return trial.state.name == "RUNNING"


def _is_waiting(trial: Any) -> bool:
    return trial.state.name == "WAITING"


def _counted(study: Any) -> list[Any]:
    """A trial that failed by itself counts, so that a hopeless study ends too."""
    trials = study.get_trials(deepcopy=False)
    return [each for each in trials if each.state.name != "FAIL" or "error" in each.user_attrs]


def _recover(study: Any) -> None:
    for trial in filter(is_running, study.get_trials(deepcopy=False)):
        host, process, created = trial.user_attrs.get("owner", (None, None, None))
        if host == socket.gethostname():
            is_lost = not _is_alive(process, created)
        else:
            started = trial.datetime_start.timestamp() if trial.datetime_start else time.time()
            is_lost = time.time() - trial.user_attrs.get("beat", started) > _HEARTBEAT_TIMEOUT
        if is_lost:
            requeue(study, trial.number)


def _is_alive(number: int, created: float) -> bool:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(number)
        return abs(process.create_time() - created) < 2 and process.status() != psutil.STATUS_ZOMBIE
    return False
