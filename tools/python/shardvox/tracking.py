"""Following a run's folder into a tracker, with each step once."""

import fcntl
import re
import sys
import threading
import time
import tomllib
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from shardvox.arguments import Location
from shardvox.extras import import_extra
from shardvox.job import InputError
from shardvox.results import Figures, Run
from shardvox.trackers import TRACKERS, Row, Service, Subject, Tracker

POLL_SECONDS = 5
REMOTE = re.compile(r":?[\w.-]+:(?!//)\S+")  # as rclone names one


def flattened(table: Figures, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def without_places(value: Any) -> Any:
    """A setting with only the last name of each path, and nothing of a remote."""
    if isinstance(value, dict):
        return {key: without_places(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [without_places(inner) for inner in value]
    if not isinstance(value, str):
        return value
    if value.startswith("/"):
        return Path(value).name
    return "(remote)" if REMOTE.fullmatch(value) else value


def rows_of(run: Run) -> Iterator[Row]:
    def numbers(prefix: str, figures: Figures) -> dict[str, float]:
        return {
            f"{prefix}/{name.removeprefix('valid_')}": float(value)
            for name, value in figures.items()
            if name != "step" and isinstance(value, int | float)
        }

    for line in run.metrics:
        yield Row(line["step"], numbers(f"valid/{line['set']}" if "set" in line else "train", line))
    for name, scores in run.summary.get("before", {}).items():
        yield Row(0, numbers(f"before/{name}", scores))


class Follower:
    """Sends what a run has recorded and the tracker lacks."""

    def __init__(self, service: Service) -> None:
        if service not in TRACKERS:
            raise InputError(f"there is no tracker {service}; choose {' or '.join(TRACKERS)}")
        self._service = service
        self._library = import_extra(service, service)
        self._tracker: Tracker | None = None
        self._settings: Figures = {}
        self._resources = ExitStack()

    def send_new(self, run: Run) -> None:
        rows = list(rows_of(run))
        if not rows:
            return
        if self._tracker is None:
            self._tracker = self._open(run)
        config = tomllib.loads(run.config_file.read_text(encoding="utf-8"))
        settings = dict(flattened(without_places(config)))
        if settings != self._settings:
            self._tracker.set_settings(settings)
            self._settings = settings

        last_step = self._tracker.last_step
        new_rows = []
        for row in rows:
            new = {name: value for name, value in row.values.items() if row.step > last_step(name)}
            if new:
                new_rows.append(Row(row.step, new))
        if new_rows:
            self._tracker.send(new_rows)

    def close(self) -> None:
        self._resources.close()

    def _open(self, run: Run) -> Tracker:
        folder = run.folder / "tracking"
        folder.mkdir(exist_ok=True)
        with ExitStack() as resources:
            # The file holds the run's id, and its lock keeps a second follower out.
            claim = resources.enter_context((folder / f"{self._service}.id").open("a+"))
            try:
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{run.folder} is being followed already") from None
            except OSError:
                pass  # some cluster file systems have no locks
            claim.seek(0)
            run_id = claim.read()
            if not run_id:
                run_id = uuid.uuid4().hex
                print(run_id, end="", file=claim, flush=True)
            subject = Subject(run_id, run.folder.name, folder)
            tracker = TRACKERS[self._service](self._library, subject)
            resources.callback(lambda: tracker.close(run.finished))
            self._resources = resources.pop_all()
        return tracker


@contextmanager
def only_warning() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        print(f"warning: tracking failed, and will catch up next time: {error}", file=sys.stderr)


@contextmanager
def following(service: Service, started_run: Callable[[], Run | None]) -> Iterator[None]:
    """For a run that this process starts, which a tracker must neither end nor hold up."""
    follower = Follower(service)
    has_ended = threading.Event()

    def follow() -> None:
        is_last = False
        while not is_last:
            is_last = has_ended.wait(POLL_SECONDS)
            if run := started_run():
                with only_warning():
                    follower.send_new(run)
        with only_warning():
            follower.close()

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()


def track(run: Run | Location, service: Service, *, follow: bool = True) -> None:
    """Sends a run's metrics and settings. With `follow`, it goes on until the run has finished."""
    if not isinstance(run, Run):
        run = Run(Path(run).absolute())
    if not run.config_file.exists():
        raise InputError(
            f"{run.folder} holds no run yet; give the output_dir of one that has begun"
        )
    follower = Follower(service)
    try:
        follower.send_new(run)  # a wrong server or account shows at once
        while follow and not run.finished:
            time.sleep(POLL_SECONDS)
            with only_warning():
                follower.send_new(run)
        follower.send_new(run)
    finally:
        follower.close()
