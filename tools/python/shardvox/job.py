"""One call of the program: its log, its results, its errors and its interruption."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

from shardvox import program

BAD_INPUT = 2
SAVED_BUT_UNFINISHED = 75
POLL_SECONDS = 0.2
LONGEST_COMMAND_LINE = 30_000  # bytes; mpirun also copies it into one variable
LOG_LINES_IN_AN_ERROR = 30
ERROR_LINE = re.compile(r"^(?:\d\d:\d\d:\d\d )?error: (.*)", re.MULTILINE)
PR_SET_PDEATHSIG = 1  # of prctl(2)


class Error(RuntimeError):
    """The program failed, and this is its message."""

    status: int = 1
    """The exit status."""


class InputError(Error, ValueError):
    """A config, a setting, a model or some data is wrong."""

    status = BAD_INPUT
    results: Sequence[Any] = ()
    """From `transcribe`, the transcripts that were made all the same."""


class Capture:
    """Takes an output of the program. Unlike a pipe, a file never blocks it or breaks."""

    def __init__(self, file: IO[bytes], lines: list[str]) -> None:
        self.file = file
        self._lines = lines
        self._taken = 0

    def take_new(self) -> str:
        """Adds the whole lines that have come, and returns them."""
        size = os.fstat(self.file.fileno()).st_size
        data = os.pread(self.file.fileno(), size - self._taken, self._taken)
        whole = data[: data.rfind(b"\n") + 1]
        self._taken += len(whole)
        text = whole.decode(errors="replace")
        self._lines.extend(text.split("\n")[:-1])
        return text


def signal_when_orphaned(number: signal.Signals) -> Callable[[], object]:
    """For a child to call before it becomes the program."""
    import ctypes  # the command has no use for it

    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(number))


@contextlib.contextmanager
def short_enough(words: Sequence[str]) -> Iterator[Sequence[str]]:
    """The words themselves, or those that have the program read them from a file."""
    content = b"".join(os.fsencode(word) + b"\0" for word in words)
    if content.count(b"\0") > len(words):
        raise InputError("a path or a text has a NUL character in it")
    if len(content) <= LONGEST_COMMAND_LINE:
        yield words
        return
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        yield ["--words-in", file.name]


class Job:
    def __init__(self, words: Sequence[str], ranks: int = 1) -> None:
        if ranks < 1:
            raise InputError(f"ranks must be at least 1, not {ranks}")
        self._start, self._environment = program.command(ranks)
        self._words = words
        self._log: list[str] = []
        self.output: list[str] = []
        """The lines that it has printed so far."""

    def results(self) -> list[dict[str, Any]]:
        """Those that are JSON. NCCL and UCX print their own notices among them."""
        return [json.loads(line) for line in self.output if line.startswith('{"')]

    def run(self, stop_with: signal.Signals = signal.SIGTERM) -> "Job":
        """If Python is interrupted or ends, the program gets `stop_with`."""
        with (
            tempfile.TemporaryFile() as output_file,
            tempfile.TemporaryFile() as log_file,
            short_enough(self._words) as words,
        ):
            output, log = Capture(output_file, self.output), Capture(log_file, self._log)
            process = subprocess.Popen(
                [*self._start, *words],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output.file,
                stderr=log.file,
                start_new_session=True,  # on a Ctrl-C of its own, mpirun leaves no time to save
                preexec_fn=signal_when_orphaned(stop_with),
            )
            try:
                follow(process, output, log)
            except BaseException:
                stop(process, stop_with)
                follow(process, output, log)
                raise
        if process.returncode not in (0, SAVED_BUT_UNFINISHED):
            raise self._error(process.returncode)
        return self

    def _error(self, status: int) -> Error:
        messages = ERROR_LINE.findall("\n".join(self._log))
        if not messages:
            messages = [
                f"shardvox ended with status {status}:",
                *self._log[-LOG_LINES_IN_AN_ERROR:],
            ]
        kind = InputError if status == BAD_INPUT else Error
        error = kind("\n".join(messages))
        error.status = status
        return error


def follow(process: subprocess.Popen[bytes], output: Capture, log: Capture) -> None:
    """Passes the log through `sys.stderr`, which a notebook shows, until the program has ended."""
    has_ended = False
    while not has_ended:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(POLL_SECONDS)
        has_ended = process.returncode is not None
        output.take_new()
        print(log.take_new(), end="", file=sys.stderr, flush=True)


def stop(process: subprocess.Popen[bytes], number: signal.Signals) -> None:
    """Waits for it to save. Another interrupt kills it."""
    try:
        process.send_signal(number)
        with contextlib.suppress(OSError):
            print("stopping; another interrupt ends at once", file=sys.stderr, flush=True)
        process.wait()
    finally:
        process.kill()
        process.wait()
