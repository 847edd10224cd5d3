import shutil
import subprocess
import tempfile
from pathlib import Path

import gymnasium
import pytest

import probes  # noqa: F401  (it registers the lab/ environments)
from helpers import QUIET, Learner


def pytest_addoption(parser):
    parser.addoption(
        "--seeds",
        nargs=2,
        type=int,
        metavar=("FIRST", "LAST"),
        help="repeat each test that is marked `learning` with each of these seeds",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "learning: rests on what training learns, with any seed")


def pytest_generate_tests(metafunc):
    seeds = metafunc.config.getoption("seeds")
    if seeds and metafunc.definition.get_closest_marker("learning"):
        metafunc.parametrize(
            "seed", range(seeds[0], seeds[1] + 1), indirect=True, ids="seed{}".format
        )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Leave learning on torch to `make stress` where the kernels do it too.

    Other tests hold the two backends to the same steps.
    """
    for item in items:
        if item.get_closest_marker("learning") and hasattr(item, "callspec"):
            given = item.callspec.params
            if given.get("backend", getattr(given.get("learner"), "backend", None)) == "torch":
                item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def seed(request, monkeypatch):
    """The seed that `helpers.train` and `helpers.assembled` use."""
    monkeypatch.setitem(QUIET, "seed", getattr(request, "param", 0))
    return QUIET["seed"]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Runs go to `logs` in the working folder, so every test gets an empty one."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """Only a power cut could tell the difference."""
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.fixture
def everything_is_shared_among_threads(monkeypatch):
    monkeypatch.setattr("rollick.recording.program._FOR_EACH_THREAD", 1)
    for name, value in {"SMALLEST_PIECE": 20, "LEAST_GAIN": 9, "TO_HAND_OVER": 1}.items():
        monkeypatch.setattr(f"rollick.recording.scheduling._{name}", value)


@pytest.fixture(params=["kernels", "torch"])
def backend(request):
    return request.param


@pytest.fixture(params=["ppo", "a2c", "maa2c", "reinforce"])
def algo(request):
    return request.param


LEARNERS = [
    Learner(algo, is_discrete, backend)
    for algo, is_discrete in [
        ("dqn", True),
        ("sac", True),
        ("sac", False),
        ("tqc", False),
        ("td3", False),
        ("ddpg", False),
    ]
    for backend in ("kernels", "torch")
]


@pytest.fixture(params=LEARNERS, ids=str)
def learner(request):
    """Each replay learner, on each backend and kind of action that it has."""
    return request.param


@pytest.fixture
def screen():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("it needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1024x768x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield {"DISPLAY": f":{server.stdout.readline().strip()}"}
        server.terminate()


@pytest.fixture
def two_nodes(monkeypatch):
    for name, value in {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray on loopback.
        "RAY_AUTH_MODE": "disabled",
        "RAY_worker_niceness": "0",  # Otherwise the other tests starve its workers.
        "RAY_health_check_initial_delay_ms": "0",
        "RAY_health_check_period_ms": "500",
        "PYTHONPATH": str(Path(__file__).parent),
        "GATE": str(Path("gate").absolute()),
    }.items():
        monkeypatch.setenv(name, value)
    from ray.cluster_utils import Cluster

    node = {
        "num_cpus": 1,
        "num_gpus": 1,
        "node_ip_address": "127.0.0.1",
        "object_store_memory": 10**8,
    }
    # The nodes work in a folder of their own, where a relative path finds nothing of ours.
    with tempfile.TemporaryDirectory() as elsewhere, monkeypatch.context() as moved:
        moved.chdir(elsewhere)
        cluster = Cluster(True, head_node_args=node | {"include_dashboard": False})
        try:
            second = cluster.add_node(**node)
            moved.undo()
            yield cluster, second
        finally:
            cluster.shutdown()


@pytest.fixture
def make_robot():
    made = []

    def make(name="rollick/TwoWheelFlat-v0", **arguments):
        made.append(gymnasium.make(name, **arguments))
        return made[-1]

    yield make
    for env in made:
        env.close()
