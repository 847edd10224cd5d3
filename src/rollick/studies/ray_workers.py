"""Workers on a Ray cluster. No disk is shared, so a run's files travel with its messages."""

import dataclasses
import math
import os
import queue
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rollick.api.video import require_own_folder
from rollick.errors import InputError, describe
from rollick.extras import import_extra
from rollick.inference.runtime import take_gpu, visible_gpus
from rollick.loggers.wandb import OFFLINE_LOGS
from rollick.notices import notify, warn
from rollick.offline.datasets import dataset_path
from rollick.runs.folder import RunFolder, env_name
from rollick.runs.storage import as_path, atomic_write
from rollick.settings.base import Settings
from rollick.settings.file_names import safe_name
from rollick.settings.traits import Trait
from rollick.studies.jobs import Job, JobResult, Reporter, SendMessage, execute
from rollick.studies.pool import Worker, WorkerLost
from rollick.training.callbacks import Training

Files = dict[str, bytes]
"""By their paths within a folder."""

_SECONDS_TO_ASK = 6
"""After a signal, how long a job may take to send a message, and so to be told to stop."""


@contextmanager
def cluster(
    address: str, cpus: float, gpus: float, devices: Collection[str]
) -> Iterator[tuple[Callable[[int], Worker], int]]:
    """What makes a worker there, and how many there is room for now. `devices` are the jobs'."""
    ray = import_extra("ray", "ray")
    try:
        ray.init(address, logging_level="error")
    except Exception as error:
        raise InputError(f"cannot reach Ray at {address}: {describe(error)}.") from error
    try:
        wanted = {"CPU": cpus, "GPU": gpus}
        room = sum(
            int(min(node["Resources"].get(name, 0) / each for name, each in wanted.items() if each))
            for node in ray.nodes()
            if node["Alive"]
        )
        if not room:
            warn(f"no node has {cpus:g} CPUs and {gpus:g} GPUs, so jobs wait until one joins.")
        if not gpus and any(each.startswith("cuda") for each in devices):
            warn("these jobs use GPUs that Ray may give to others too. Give --gpus-per-job.")
        elif not gpus and "auto" in devices and ray.cluster_resources().get("GPU"):
            notify("Jobs run on the CPU. To use the cluster's GPUs, give --gpus-per-job.")
        actors = ray.remote(num_cpus=cpus, num_gpus=gpus)(JobActor)
        yield lambda slot: RayWorker(ray, actors.remote(slot, gpus, devices)), max(room, 1)
    finally:
        ray.shutdown()


class RayWorker:
    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray, self._actor = ray, actor
        self._awaited: Any = None
        self._has_begun, self._deadline = False, math.inf

    def start(self, job: Job) -> None:
        self._job, self._has_begun = job, False
        if job.run is None:
            inputs = Settings.names_with(Trait.INPUT_PATH)
            given = {name: job.values[name] for name in inputs if job.values[name]}
            paths = {name: dataset_path(source) for name, source in given.items()}
        else:
            paths = {"run": job.run}
        sent = {name: (path.name, _pack(path)) for name, path in paths.items() if path.exists()}
        self._awaited = self._actor.start.remote(job, sent)

    def reply(self, content: bool) -> None:
        self._awaited = self._actor.reply.remote(content)

    def receive(self, seconds: float) -> tuple[str, Any] | None:
        if time.monotonic() >= self._deadline:
            if self._has_begun:
                warn("%s does not answer, so it ends at its last checkpoint.", self._job.label)
            raise WorkerLost("it did not answer")
        try:
            kind, content = self._ray.get(self._awaited, timeout=seconds)
        except self._ray.exceptions.GetTimeoutError:
            return None
        except self._ray.exceptions.RayError as error:
            raise WorkerLost(" ".join(str(error).split())[-300:].rstrip(".")) from None
        self._has_begun = True
        if kind not in ("files", "tracked"):
            self._deadline = math.inf  # It is told to stop, and its save is worth any wait.
        if kind == "files":
            self._store(*content)
        elif kind == "tracked":
            _unpack(content, as_path(self._job.values["log_folder"], "log_folder"))
        # A path on the other machine means nothing here.
        return ("files", None) if kind in ("files", "tracked", "started") else (kind, content)

    def interrupt(self) -> None:
        """The next reply stops a job. One that hangs, or that waits for a node, never asks."""
        self._deadline = time.monotonic() + _SECONDS_TO_ASK * self._has_begun

    def close(self) -> None:
        self._ray.kill(self._actor)

    def _store(self, name: str, files: Files) -> None:
        job = self._job
        if job.run is not None:
            require_own_folder(job.run / "videos")
            _unpack(files, job.run)
        else:
            parent = as_path(job.values["log_folder"], "log_folder") / safe_name(job.values["algo"])
            job.run = RunFolder.create(parent, name, lambda new: _unpack(files, new.path)).path


class JobActor:
    """The Ray actor. Its job runs in a thread, and each call returns that job's next message."""

    def __init__(self, slot: int, gpus: float, devices: Collection[str]) -> None:
        # Ray hides no GPU from an actor that reserved none, and each would take the first.
        if not gpus and not any(each.startswith("cuda") for each in devices):
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        elif not gpus and not any(each.startswith("cuda:") for each in devices):
            take_gpu(visible_gpus(), slot)
        self._messages = queue.SimpleQueue[tuple[str, Any]]()
        self._replies = queue.SimpleQueue[bool]()

    def start(self, job: Job, sent: dict[str, tuple[str, Files]]) -> tuple[str, Any]:
        threading.Thread(target=self._work, args=(job, sent), daemon=True).start()
        return self._messages.get()

    def reply(self, content: bool) -> tuple[str, Any]:
        self._replies.put(content)
        return self._messages.get()

    def _send_message(self, kind: str, content: Any) -> bool:
        self._messages.put((kind, content))
        return self._replies.get()

    def _work(self, job: Job, sent: dict[str, tuple[str, Files]]) -> None:
        result: JobResult
        try:
            with tempfile.TemporaryDirectory(prefix="rollick-") as scratch:
                places = {"log_folder": scratch}
                for setting, (name, files) in sent.items():
                    places[setting] = str(Path(scratch, "sent", setting, name))
                    _unpack(files, Path(places[setting]))
                run = places.pop("run", None)
                reporter = _FileSyncReporter(self._send_message, is_wanted=job.is_kept)
                here = dataclasses.replace(job, run=Path(run) if run else None)
                result = execute(here, [reporter], places)
                reporter.send()
        except Exception as error:
            result = "failed", describe(error), None
        self._messages.put(("ended", result))


class _FileSyncReporter(Reporter):
    """Also sends what has changed in the run's folder, whenever it could be resumed from.

    Offline logs for Weights & Biases lie beside the run, and come back even if the run does not.
    """

    def __init__(self, send_message: SendMessage, *, is_wanted: bool) -> None:
        super().__init__(send_message)
        self._is_wanted = is_wanted
        self._folder: Path | None = None
        self._sent: dict[Path, tuple[int, int]] = {}

    def on_start(self, training: Training) -> None:
        self._folder = training.path
        super().on_start(training)

    def on_checkpoint(self, training: Training, path: Path) -> None:
        if path == RunFolder(training.path).checkpoint("last"):
            self.send()

    def send(self) -> None:
        if self._folder is None:
            return
        if self._is_wanted:
            self._send_message("files", (env_name(self._folder), _pack(self._folder, self._sent)))
        if logs := _pack(self._folder.parents[1], self._sent, f"{OFFLINE_LOGS}/**/[!.]*"):
            self._send_message("tracked", logs)


def _pack(
    root: Path, sent: dict[Path, tuple[int, int]] | None = None, pattern: str = "**/[!.]*"
) -> Files:
    """A file, or a folder's files, but for those that `sent` already has as they are."""
    files, sent = {}, {} if sent is None else sent
    for path in [root] if root.is_file() else root.glob(pattern):
        with suppress(FileNotFoundError):  # A broken link, or a file that was just renamed.
            stat = path.stat()
            if path.is_file() and sent.get(path) != (stamp := (stat.st_mtime_ns, stat.st_size)):
                sent[path], files[path.relative_to(root).as_posix()] = stamp, path.read_bytes()
    return files


def _unpack(files: Files, root: Path) -> None:
    """The logs go before the checkpoint that counts their rows, and the status last of all."""
    for name in sorted(files, key=lambda name: (name == "run.json", "checkpoints" in name)):
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise WorkerLost(f"it sent {name}, which is outside the run")
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(root / name) as temporary:
            temporary.write_bytes(files[name])
