"""A user's subclass goes wherever a built-in algorithm's name does."""

import importlib
import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest

import rollick
from rollick.agents import DQN, PPO, TD3, DiscreteSAC
from rollick.cli.main import main
from rollick.runs.folder import read_settings
from rollick.runs.settings import request, requested_settings
from rollick.settings.replay import ReplaySettings
from rollick.studies import ray_workers, spaces
from rollick.studies.jobs import Job
from rollick.studies.sweep import match

from helpers import QUIET, SHORT_UPDATES, At, assert_same_run, finish, launch, table, weights
from helpers import train as train_quietly

SOURCE = """
import pathlib
from rollick.agents import DQN
pathlib.Path("imported").touch()

class Mine(DQN):
    class Settings(DQN.Settings):
        beta: float = 0.25
        '''Half of the doubled metric.'''

    def update(self):
        return super().update() | {"doubled": 2 * self.settings.beta}
"""
SMALL = SHORT_UPDATES["dqn"] | {"log_interval": 1}
FLAGS = (
    "--algo own:Mine --env CartPole-v1 -n 100 --device cpu --preset none "
    "-params net_arch:[16] batch_size:16 learning_starts:20 buffer_size:1000 log_interval:1"
)


def train(algo, n_timesteps=100, **settings):
    return train_quietly(algo, "CartPole-v1", n_timesteps, **SMALL | settings)


def doubled(path):
    return {float(row["doubled"]) for row in table(path, "metrics") if row.get("doubled")}


def command(capfd, words):
    status = main([*shlex.split(words), "--json"])
    output, errors = capfd.readouterr()
    assert status == 0, errors
    return json.loads(output)


def local_class(factor=2):
    class Local(DQN):
        class Settings(DQN.Settings):
            beta: float = 0.25

        def update(self):
            return super().update() | {"doubled": factor * self.settings.beta}

    return Local


def with_settings(settings):
    return type("Odd", (DQN,), {"Settings": settings, "__module__": __name__})


@pytest.fixture(autouse=True)
def forget(tmp_path, monkeypatch):
    """Writes the module `own`, and gives a function that undoes its import."""

    def forget():
        for name in ("own", "moved"):
            sys.modules.pop(name, None)
        (tmp_path / "imported").unlink(missing_ok=True)

    (tmp_path / "own.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield forget
    forget()


@pytest.mark.parametrize("is_named", [False, True])
def test_a_class_trains_with_its_own_settings(is_named):
    run = train("own:Mine" if is_named else importlib.import_module("own").Mine, beta=1.5)
    assert run.path == Path("logs/own-Mine/CartPole-v1_1")
    assert doubled(run.path) == {3.0}
    stored = read_settings(run.path / "settings.yaml")
    assert (stored["algo"], stored["beta"]) == ("own:Mine", 1.5)
    assert rollick.evaluate(rollick.load(run.path), episodes=2).episodes == 2


def test_it_resumes_exactly_with_memory():
    settings = {"beta": 1.5, "memory": {"kind": "gru", "dim": 8}}
    straight = train("own:Mine", **settings)
    run = train("own:Mine", callback=At(57), **settings)
    with pytest.raises(rollick.InputError, match=r"beta was 1\.5 and cannot become 2\.0"):
        rollick.resume(run.path, beta=2)
    rollick.resume(run.path, callback=[])
    assert_same_run(straight.path, run.path)


def test_an_on_policy_subclass_acts_like_its_base():
    class Mine(PPO):
        class Settings(PPO.Settings):
            beta: float = 0.25

        def update(self):
            return super().update() | {"doubled": 2 * self.settings.beta}

    ours, theirs = (
        train_quietly(algo, "Pendulum-v1", 64, backend="torch", **SHORT_UPDATES["ppo"]).path
        for algo in (Mine, "ppo")
    )
    assert doubled(ours) == {0.5}
    np.testing.assert_array_equal(weights(ours, algo=Mine), weights(theirs))


def test_a_built_in_class_is_stored_under_its_name():
    assert train(DQN).path == Path("logs/dqn/CartPole-v1_1")
    assert request(DiscreteSAC, "CartPole-v1", None, {})[0].algo == "sac"


def test_a_local_class_must_be_passed_again():
    # Two classes of one name must not be taken for each other.
    first, second = local_class(2), local_class(4)
    run, other = train(first), train(second)
    for use in (rollick.load, rollick.resume):
        with pytest.raises(rollick.InputError, match=r"defined in a function.*Pass algo= again"):
            use(run.path)
    assert rollick.resume(run.path, 200, algo=first).timesteps == 200
    assert (doubled(run.path), doubled(other.path)) == ({0.5}, {1.0})
    assert rollick.evaluate(rollick.load(run.path, algo=first), episodes=1).episodes == 1
    assert doubled(train(first, conf_file=run.path / "settings.yaml").path) == {0.5}


@pytest.mark.parametrize(("saved", "given"), [("own:Mine", local_class()), ("dqn", "own:Mine")])
def test_another_class_cannot_stand_in(saved, given):
    path = train(saved).path
    for use in (rollick.load, rollick.resume, lambda path, algo: train(algo, trained_agent=path)):
        with pytest.raises(rollick.InputError, match=f"is of {saved}, not .*Use --algo {saved}"):
            use(path, algo=given)


def test_a_class_in_a_script(capfd):
    # With `-c` there is no source either, as in a terminal.
    script = f"""{SOURCE}
import rollick
run = rollick.train(Mine, "CartPole-v1", n_timesteps=50, preset="none", **{SMALL})
rollick.resume(run.path, 100)
rollick.load(run.path)
"""
    status, _, errors = finish(launch("-c", script, env={"PYTHONPATH": os.pathsep.join(sys.path)}))
    assert status == 0, errors
    path = "logs/__main__-Mine/CartPole-v1_1"
    assert main(["eval", path]) == 2
    assert "Pass the class again: --algo module:Class" in capfd.readouterr().err
    assert command(capfd, f"eval {path} --algo own:Mine")["episodes"] == 10
    assert command(capfd, f"resume {path} -n 150 --algo own:Mine")["timesteps"] == 150
    assert doubled(path) == {0.5}


@pytest.mark.parametrize(
    "words",
    [
        "eval {run} --episodes 1",
        "resume {run} -n 120",
        "enjoy {run} --no-render -n 5",
        "record {run} -n 3 -o video.gif",
        "export {run}",
        "collect {run} -n 5 -o data.npz",
    ],
)
def test_a_run_imports_its_class_only_with_consent(words, forget, capfd):
    words = words.format(run=train("own:Mine").path)
    forget()
    assert main(words.split()) == 2
    assert "without your consent: own. If you trust it, add --gym-packages own" in (
        capfd.readouterr().err
    )
    assert not Path("imported").exists()
    command(capfd, f"{words} --gym-packages own")
    assert Path("imported").exists()


def test_a_class_may_move(forget, capfd):
    path = train("own:Mine").path
    forget()
    shutil.move("own.py", "moved.py")
    importlib.invalidate_caches()
    assert command(capfd, f"resume {path} -n 150 --algo moved:Mine")["timesteps"] == 150
    assert main(["enjoy", str(path), "--no-render", "-n", "5", "--algo", "moved:Mine"]) == 0
    assert "no effect" not in capfd.readouterr().err


def test_an_edited_settings_file_imports_no_algorithm():
    file = train("dqn").path / "settings.yaml"
    file.write_text(file.read_text().replace("algo: dqn", "algo: own:Mine"))
    rollick.load(file.parent)
    with pytest.raises(rollick.InputError, match="algo was dqn and cannot become own:Mine"):
        rollick.resume(file.parent, 200)
    assert not Path("imported").exists()


def test_reports_and_datasets_do_without_the_class(forget, capfd):
    path = train("own:Mine", beta=1).path
    train("own:Mine", beta=2)
    forget()
    report = command(capfd, "report logs")
    assert (report["runs"], report["left_out"]) == (2, [])
    assert "own:Mine beta:2" in Path("report.html").read_text()
    assert not any(":" in file.name for file in Path().rglob("*"))
    pretrain = {"n_iterations": 1, "n_steps": 1, "n_eval_episodes": 0}
    train("dqn", 0, pretrain_buffer=path, pretrain=pretrain, save_replay_buffer="again.npz")
    assert len(np.load("again.npz")["rewards"]) == 100
    with pytest.raises(rollick.InputError, match="is of own:Mine, not dqn"):
        train("dqn", trained_agent=path)
    assert not Path("imported").exists()


@pytest.mark.parametrize("algo", ["own:Mine", local_class()])
def test_a_new_run_starts_from_a_trained_agent(algo):
    old = train(algo)
    new = train(algo, 0, trained_agent=old.path, beta=3)
    np.testing.assert_array_equal(weights(new.path, algo=algo), weights(old.path, algo=algo))


def test_the_advice_on_resuming_works(forget, capfd):
    def advice(algo):
        with pytest.raises(ZeroDivisionError) as failure:
            train(algo, callback=At(50, lambda training: 1 / 0))
        return failure.value.__notes__[0].partition("To go on: ")[2]

    assert advice(local_class()).endswith("Local/CartPole-v1_1', algo=...)")
    words = advice("own:Mine")
    assert words == "rollick resume logs/own-Mine/CartPole-v1_1 --gym-packages own"
    forget()
    assert command(capfd, words.removeprefix("rollick "))["timesteps"] == 100


def test_the_command_line(forget, capfd):
    with pytest.raises(SystemExit):
        main(["train", "--algo", "own:Mine", "--help"])
    output = capfd.readouterr().out
    assert "beta: 0.25\n      Half of the doubled metric." in output
    assert "double_q: False" in output

    path = command(capfd, f"train {FLAGS} beta:2")["run"]
    assert doubled(path) == {4.0}
    assert command(capfd, "enjoy --algo own:Mine --no-render -n 5")["timesteps"] == 5
    forget()
    assert main(["train", "-conf", f"{path}/settings.yaml"]) == 0
    assert "names code that is imported, and so run: own." in capfd.readouterr().err
    assert doubled("logs/own-Mine/CartPole-v1_2") == {4.0}


def test_no_folder_or_tracked_name_has_a_colon(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", wandb := MagicMock())
    train("own:Mine", tensorboard_log="board", track=True)
    assert wandb.init.call_args.kwargs["name"] == "own-Mine/CartPole-v1_1"
    assert any(Path("board/own-Mine/CartPole-v1_1").iterdir())


def test_a_ray_job_imports_its_class_and_brings_its_run_back(forget):
    given = QUIET | SMALL | {"n_timesteps": 100, "beta": 2}
    job = Job("label", requested_settings("own:Mine", "CartPole-v1", None, given).written())
    forget()
    # The actor is called directly, with no cluster in between.
    actor, remote = ray_workers.JobActor(0, 1, {"cpu"}), MagicMock()
    remote.start.remote, remote.reply.remote = actor.start, actor.reply
    worker = ray_workers.RayWorker(MagicMock(get=lambda result, timeout: result), remote)
    worker.start(job)
    while (message := worker.receive(0))[0] != "ended":
        worker.reply(True)
    assert message[1][:2] == ("finished", None)
    assert job.run == Path("logs/own-Mine/CartPole-v1_1")
    assert doubled(job.run) == {4.0}


@pytest.mark.slow
def test_a_sweep_and_a_study(forget, capfd):
    words = f"sweep {FLAGS} --vary beta:1,2 --n-jobs 1"
    runs = [row["run"] for row in command(capfd, words)["runs"]]
    assert [*map(doubled, runs)] == [{2.0}, {4.0}]
    assert [row["run"] for row in command(capfd, words)["runs"]] == runs

    Path("space.yaml").write_text("defaults: false\nbeta: [3]")
    search = "--search-space space.yaml --n-trials 1 --finalists 1 --finalist-seeds 1 --n-jobs 1"
    study = command(capfd, f"tune {FLAGS} {search}")
    assert study["folder"] == str(Path("logs/studies/own-Mine-CartPole-v1"))
    finalists = Path(study["folder"]).glob("finalists/own-Mine/*")
    assert sorted(min(doubled(path)) for path in finalists) == [0.5, 6.0]
    assert read_settings(Path(study["best"]))["algo"] == "own:Mine"


def test_a_sweep_imports_no_class_of_the_other_runs_in_its_folder(forget):
    train("own:Mine")
    forget()
    job = Job("label", requested_settings("dqn", "CartPole-v1", None, {}).written())
    assert match([job], Path("logs"))[0].run is None
    assert not Path("imported").exists()


def test_a_subclass_inherits_presets_and_a_search_space_but_for_what_it_fixes():
    class Settings(DQN.Settings):
        fixed = DQN.Settings.fixed | {"target_update_interval"}

    ours, theirs = (
        requested_settings(algo, "CartPole-v1", None, {"seed": 0})
        for algo in (with_settings(Settings), "dqn")
    )
    expected, space = theirs.written(), spaces.search_space(theirs)
    assert expected.pop("target_update_interval") != ours.target_update_interval == 10_000
    assert ours.written() == expected | {"algo": f"{__name__}:Odd"}
    del space["target_update_interval"]
    assert spaces.search_space(ours) == space


def test_a_subclass_inherits_the_zoos_conventions_and_the_robots_actions():
    class Mine(TD3):
        class Settings(TD3.Settings):
            extra: dict[str, int] = {}  # noqa: RUF012

    Path("zoo.yml").write_text("Pendulum-v1: {policy: MlpPolicy, model_class: td3, gamma: 0.5}")
    settings = requested_settings(Mine, "Pendulum-v1", "zoo.yml", {})
    assert (settings.gamma, settings.noise_type) == (0.5, None)
    Path("mine.yml").write_text("extra: {size: 3}")
    assert requested_settings(Mine, "Pendulum-v1", "mine.yml", {}).extra == {"size": 3}
    robot = requested_settings(Mine, "rollick/TwoWheelFlat-v0", None, {})
    assert robot.env_kwargs["action_mode"] == "continuous"


def test_settings_of_a_bare_base_have_no_preset_and_no_search_space():
    class Bare(rollick.OffPolicy):
        class Settings(ReplaySettings):
            beta: float = 0.25

    Bare.__abstractmethods__ = frozenset()
    settings, preset, *_ = request(Bare, "CartPole-v1", None, {})
    assert (preset, settings.batch_size, settings.beta) == ("no preset", 256, 0.25)
    with pytest.raises(rollick.InputError, match=r"has no search space.*--search-space FILE"):
        spaces.search_space(settings)
    Path("space.yaml").write_text("beta: [1, 2]")
    assert spaces.search_space(settings, "space.yaml") == {"beta": [1, 2]}


class Required(DQN.Settings):
    beta: float


class BadDefault(DQN.Settings):
    beta: float = "high"


class Unstorable(DQN.Settings):
    squash: Callable = abs


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        (dict, {}, "dict is not an algorithm. Name a subclass of"),
        ("os:getcwd", {}, "os:getcwd is not an algorithm"),
        (rollick.OnPolicy, {}, "OnPolicy is abstract. Define policy_loss"),
        (with_settings(None), {}, "needs a Settings class.*it has none"),
        (with_settings(dict), {}, r"it has <class 'dict'>.*class Settings\(DQN.Settings\)"),
        (with_settings(Required), {}, "needs a default. Give beta one"),
        (with_settings(BadDefault), {}, r"(?s)do not work with their defaults.*beta"),
        (with_settings(Unstorable), {}, "could not read back these settings of .*: squash. "),
        ("absent:Mine", {}, "cannot import absent: ModuleNotFoundError"),
        ("broken:Mine", {}, r"cannot import broken: ZeroDivisionError.*broken.py, line 1"),
        ("own:Mien", {}, "there is no own:Mien. Did you mean Mine?"),
        ("my/own.py:Mine", {}, "is not module:Class"),
        ("own.Mine", {}, "unknown algorithm.*module:Class for your own"),
        ("her", {"model_class": "own:Mine"}, "Use --algo module:Class -params her:true"),
        ("own:Mine", {"betta": 1}, "betta is not a setting of own:Mine. Did you mean beta?"),
        ("own:Mine", {"xyz": 1}, "add it to the class's Settings"),
        ("own:Mine", {"clip_range": 1}, "clip_range has no meaning for own:Mine"),
        ("own:Mine", {"beta": "high"}, "beta: 'high' cannot be used"),
    ],
)
def test_a_mistake_gets_its_cause(algo, settings, message):
    Path("broken.py").write_text("1 / 0")
    with pytest.raises(rollick.InputError, match=message):
        train(algo, **settings)
    assert not Path("logs").exists()


def test_settings_must_derive_from_those_of_the_base():
    with pytest.raises(rollick.InputError, match="derives from its base's"):
        train(with_settings(ReplaySettings))
