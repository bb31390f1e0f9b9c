"""One call of the program: its log, its results, its errors and its interruption."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from shardvox import program

BAD_INPUT = 2
SAVED_BUT_UNFINISHED = 75
LOG_LINES_KEPT = 30
ERROR_LINE = re.compile(r"(?:\d\d:\d\d:\d\d )?error: (.*)")
# Notebooks often run as root, or on fewer cores than ranks. The ranks share out the cores.
MPIRUN_OPTIONS = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]


class Error(RuntimeError):
    """The program failed, and this is its message."""

    status: int = 1
    """The exit status."""


class InputError(Error, ValueError):
    """A config, a setting, a model or some data is wrong."""

    status = BAD_INPUT
    results: Sequence[Any] = ()
    """From `transcribe`, every file's transcript, with a `problem` for each bad one."""


def json_lines(text: str) -> list[dict[str, Any]]:
    """Without a last line that is still being written."""
    return [json.loads(line) for line in text.split("\n")[:-1]]


class Job:
    def __init__(self, words: Sequence[str], ranks: int = 1) -> None:
        if ranks < 1:
            raise InputError(f"ranks must be at least 1, not {ranks}")
        launcher = [program.mpirun(), *MPIRUN_OPTIONS, "-n", str(ranks)] if ranks > 1 else []
        self._words = [*launcher, program.path(), *words]
        self._errors: list[str] = []
        self._last_lines: deque[str] = deque(maxlen=LOG_LINES_KEPT)
        self.output = ""
        """What it has printed so far."""

    def run(
        self,
        stop_with: signal.Signals = signal.SIGTERM,
        on_progress: Callable[[], None] = lambda: None,
    ) -> str:
        """Returns its output. An interrupt sends `stop_with` and waits, and a second one kills."""
        with (
            tempfile.NamedTemporaryFile() as output,
            subprocess.Popen(
                self._words,
                env=program.environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,  # on a Ctrl-C of its own, mpirun leaves no time to save
            ) as process,
        ):
            try:
                self._follow(process, Path(output.name), on_progress)
            except KeyboardInterrupt:
                process.send_signal(stop_with)
                print("stopping; another interrupt ends at once", file=sys.stderr)
                self._follow(process, Path(output.name), on_progress)
                raise
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode not in (0, SAVED_BUT_UNFINISHED):
            raise self._error(process.returncode)
        return self.output

    def _follow(
        self, process: subprocess.Popen[str], output: Path, on_progress: Callable[[], None]
    ) -> None:
        """Passes the log through `sys.stderr`, which a notebook shows, until the program ends."""
        assert process.stderr is not None
        for line in process.stderr:
            print(line, end="", file=sys.stderr, flush=True)
            self._last_lines.append(line)
            if found := ERROR_LINE.match(line):
                self._errors.append(found[1])
            self._read(output)
            on_progress()
        process.wait()
        self._read(output)

    def _read(self, output: Path) -> None:
        self.output = output.read_text(encoding="utf-8", errors="replace")

    def _error(self, status: int) -> Error:
        without_message = f"shardvox ended with status {status}:\n{''.join(self._last_lines)}"
        kind = InputError if status == BAD_INPUT else Error
        error = kind("\n".join(self._errors) or without_message)
        error.status = status
        return error
