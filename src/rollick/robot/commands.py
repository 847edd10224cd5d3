"""`rollick robot train`, `test` and `sweep`, on the one trainer."""

import collections
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import torch

from rollick.api import functions as api
from rollick.api import session
from rollick.api.assembly import assemble
from rollick.api.playing import play
from rollick.api.video import VideoRecorder
from rollick.compat.robot_config import Config, Phase
from rollick.compat.robot_settings import always_unused, has_window, task, translate
from rollick.envs.building import build_envs, make_env
from rollick.envs.tasks.two_wheel.options import Options
from rollick.errors import InputError, TrainingError, suggestion
from rollick.inference.environment import policy_task
from rollick.inference.policy import require_matching_spaces
from rollick.loggers.console import ConsoleLogger
from rollick.notices import notify, verbosity, warn
from rollick.robot import plots
from rollick.robot.records import Journeys, Recording, Records
from rollick.runs.folder import claim_folder
from rollick.runs.settings import new_settings
from rollick.runs.storage import as_path, write_text
from rollick.settings.base import Settings
from rollick.settings.fields import at_least
from rollick.settings.merging import merge
from rollick.settings.references import one_or_many
from rollick.settings.yaml_files import dump_yaml
from rollick.studies.tables import write_csv
from rollick.training.callbacks import Callback, Training
from rollick.training.evaluation import Evaluation, summary

SAVED_CONFIG = "config.yaml"
TEST_SEED = 1_000_000
_LONGEST_VIDEO = 1200
"""Frames. A test's episodes may have 50,000 steps, and each frame is drawn in software."""


class Outcome(NamedTuple):
    folder: Path
    evaluation: Evaluation
    run: Path


class SaveConfig(Callback):
    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config

    def on_start(self, training: Training) -> None:
        if not (path := training.path / SAVED_CONFIG).exists():
            saved = {"mode": "train", "load_model_weights_path": None}
            write_text(path, dump_yaml(self._config | saved))


def train(config: Config, changes: dict[str, Any]) -> api.Run:
    config = with_env_kwargs(config, changes)
    _explain(translate(config).unused)
    with _capped_threads(config.training), assemble(_training_settings(config, changes)) as loop:
        loop.callbacks.append(SaveConfig(config.written()))
        return session.start(loop)


def with_env_kwargs(config: Config, changes: dict[str, Any]) -> Config:
    """The robot's arguments hold for evaluation and tests too, wherever they were given."""
    given = merge(config.rollick, changes).get("env_kwargs")
    names = given.keys() & Options.model_fields if isinstance(given, dict) else ()
    own = {"environment": {name: given[name] for name in names}} if given else {}
    return Config.of(merge(config.written(), own), "env_kwargs")


def _explain(unused: dict[str, str]) -> None:
    reasons = collections.defaultdict(list)
    for key, why in unused.items():
        reasons[why].append(key)
    for why, keys in reasons.items():
        notify("No effect, since %s: %s.", why, ", ".join(keys))


def _training_settings(config: Config, changes: dict[str, Any]) -> Settings:
    task(config, config.testing)  # A goal that no test could reach is refused now.
    device = {"device": _device(config, config.training)}
    values = merge(device | translate(config).settings, changes)
    values["env_wrapper"] = [*one_or_many(values.get("env_wrapper")), Journeys]
    values["callback"] = [*one_or_many(values.get("callback")), (Recording, _intervals(config))]
    return new_settings(values.pop("algo"), values.pop("env"), {}, values)


def test(
    source: Path, changes: dict[str, Any], seed: Any = TEST_SEED, *, best: bool = False
) -> Outcome:
    """`source` is a run folder, the config saved in one, or a config that has been trained."""
    file = source / SAVED_CONFIG if source.is_dir() else source
    has_config = file.exists() or not source.is_dir()
    if not (has_config or (source / "checkpoints").is_dir()):
        raise InputError(f"{source} is not a run folder. Name one, or a config file.")
    config = Config.read(file) if has_config else Config.of({}, file)
    if not (file.parent / "checkpoints").is_dir():  # A run's own has been through this.
        config = with_env_kwargs(config, {})
    config = Config.of(merge(config.written() if has_config else {}, changes), file)
    testing, run = config.testing, _find_run(config, file)
    policy = api.load(run, "best" if best else "last", device=_device(config, testing))
    if "rollick/TwoWheel" not in str(policy.settings.env):
        raise InputError(f"{run} is a run on {policy.settings.env}. Use `rollick eval` for it.")
    notify("Testing %s", run)
    _explain(always_unused(config))
    fixed = {
        "model": changes.get("model", {}).keys() - {"name"},
        "training": changes.get("training"),
    }
    _explain({f"{part}.{key}": "a test only acts" for part in fixed for key in fixed[part] or ()})
    seed = at_least(0, "seed", seed)
    env, keywords = task(config, testing)
    if not has_config:
        given = config.environment.model_dump(exclude_unset=True).keys() | {"max_episode_steps"}
        keywords = {name: keywords[name] for name in keywords.keys() & given}
    env, recipe = policy_task(policy, env if has_config else None, keywords, None)
    records_video = testing.record_video or config.environment.video_mode
    mode = "human" if has_window(config) else None
    recipe = recipe._replace(keywords=(recipe.keywords or {}) | {"render_mode": mode})

    with ExitStack() as stack:
        stack.enter_context(_capped_threads(testing))
        robot = stack.enter_context(Journeys(make_env(env, recipe)))
        require_matching_spaces(policy.preprocessor.layout, policy.action_layout, build_envs(robot))
        folder = claim_folder(
            as_path(testing.base_results_dir, "base_results_dir"), config.run.name
        )
        saved = {"mode": "test", "load_model_weights_path": str(run.resolve())}
        write_text(folder / SAVED_CONFIG, dump_yaml(config.written() | saved))
        total = testing.num_test_episodes
        display = stack.enter_context(closing(ConsoleLogger(1, 0, total, "episodes")))
        records = stack.enter_context(closing(Records(folder, 0, **_intervals(config))))
        watched = _EpisodeLogging(robot, records, display)
        evaluation = api.evaluate(policy, watched, total, seed, env_wrapper=[])
        write_csv(folder / "summary.csv", [summary(evaluation)])
    if records_video:
        with (
            VideoRecorder(env, recipe) as recorder,
            recorder.recording(folder / "episode_1.mp4"),
            verbosity(0),
        ):
            play(policy, recorder, seed, _LONGEST_VIDEO, 1)
    return Outcome(folder, evaluation, run)


def sweep(config: Config, changes: dict[str, Any]) -> tuple[Path, list[dict[str, Any]]]:
    """Train and test once for each value. Returns the folder, and the table in it."""
    tuning, written = config.hyperparameter_tuning, config.written()
    if not tuning.tuning_variable or not tuning.value_list:
        raise InputError("a sweep needs hyperparameter_tuning's tuning_variable and value_list.")
    if tuning.type not in Config.model_fields:
        hint = suggestion(tuning.type, Config.model_fields)
        raise InputError(f"hyperparameter_tuning.type: {tuning.type} is not a section.{hint}")
    variable = f"{tuning.type}.{tuning.tuning_variable}"
    variants = [
        Config.of(merge(written, {tuning.type: {tuning.tuning_variable: value}}), "value_list")
        for value in tuning.value_list
    ]
    # With one seed for all, the runs differ in the swept value alone.
    seeded = [{"seed": each.rollick.get("seed", 0)} | changes for each in variants]
    planned = [
        _training_settings(with_env_kwargs(each, own), own)
        for each, own in zip(variants, seeded, strict=True)
    ]
    if all(variable in translate(variant).unused for variant in variants):
        why = translate(variants[0]).unused[variable]
        raise InputError(f"sweeping {variable} would change nothing, since {why}.")
    is_learning = tuning.type in ("model", "epsilon_greedy", "environment", "rollick")
    if (
        is_learning
        and len(planned) > 1
        and all(each.written() == planned[0].written() for each in planned)
    ):
        raise InputError(f"every value of {variable} gives the same run. Is it overridden?")

    parent = as_path(changes.get("log_folder", config.training.base_results_dir), "log_folder")
    folder, rows = claim_folder(parent, f"{config.run.name}-sweep"), []
    for value, variant, own in zip(tuning.value_list, variants, seeded, strict=True):
        notify("Sweep: %s = %s", variable, value)
        row: dict[str, Any] = {"value": value}
        try:
            run = train(variant, own | {"log_folder": str(folder)}).path
            tested = test(run, {"testing": {"base_results_dir": str(run)}})
            row |= summary(tested.evaluation) | {"run": str(run), "error": None}
        except TrainingError as error:
            warn(f"the run with {value} failed: {error}")
            row["error"] = str(error)
        rows.append(row)
        write_csv(folder / "sweep.csv", rows)
    plots.draw_comparison(folder / "sweep.png", variable, rows)
    return folder, rows


class _EpisodeLogging(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(
        self, env: gymnasium.Env[Any, Any], records: Records, display: ConsoleLogger
    ) -> None:
        super().__init__(env)
        self._records, self._display = records, display
        self._return, self._episodes = 0.0, 0

    def step(self, action: Any) -> Any:
        _, reward, *_, info = result = self.env.step(action)
        self._return += float(reward)
        if "journey" in info:
            self._episodes += 1
            notes = self._records.add(self._return, info) | {"return": f"{self._return:.1f}"}
            self._display.show(self._episodes, {}, notes)
            self._return = 0.0
        return result


def _intervals(config: Config) -> dict[str, int]:
    return {
        "map_interval": config.plotting.plot_trajectories_episode_interval,
        "point_interval": config.plotting.record_trajectory_time_step_interval,
    }


def _find_run(config: Config, file: Path) -> Path:
    if (file.parent / "checkpoints").is_dir():
        return file.parent
    named = config.load_model_weights_path
    if str(named).endswith(".pt"):
        _explain({"load_model_weights_path": "the original's weights do not load"})
    elif named and (config.mode == "test" or (Path(str(named)) / "checkpoints").is_dir()):
        return as_path(named, "load_model_weights_path")
    settings, runs = translate(config).settings, {}
    parent = as_path(settings["log_folder"], "base_results_dir") / settings["algo"]
    for path in parent.glob(f"*/{SAVED_CONFIG}"):
        if (saved := Config.read(path)).model.name == config.model.name:
            # The latest on this very task is best, but a policy may be tested on another.
            likeness = task(saved, saved.training)[0] == settings["env"]
            runs[path.parent] = (
                likeness,
                saved.environment == config.environment,
                path.stat().st_mtime,
            )
    if not runs:
        raise InputError(f"{parent} has no run of {file}. Train it first, or name a run folder.")
    return max(runs, key=runs.__getitem__)


def _device(config: Config, phase: Phase) -> str:
    if phase.device.lower() != "gpu":
        return phase.device
    if torch.cuda.is_available():
        return f"cuda:{config.gpu_id or 0}"
    notify("There is no CUDA device, so this runs on the CPU.")
    return "cpu"


@contextmanager
def _capped_threads(phase: Phase) -> Iterator[None]:
    """A run takes as many threads as its network keeps busy, up to torch's limit."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(phase.num_workers or before, before))
    try:
        yield
    finally:
        torch.set_num_threads(before)
