"""How a check ends: it returns what it found, raises NotRun, or fails with any other error."""

import contextlib
import json
import os
import re
import signal
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

PASSED, NOT_RUN, FAILED = "passed", "not run", "FAILED"
LONGEST_CAUSE = 120  # characters, for the table; the log has it all
SHORTAGES = {
    "out of memory|CUBLAS_STATUS_ALLOC_FAILED": "it does not fit in memory",
    "(insufficient|unable to allocate) shared memory": "/dev/shm is too small for the peer",
    "No space left on device": "it does not fit on the disk; set TMPDIR",
}


class Verdict(NamedTuple):
    result: str
    detail: str


class NotRun(Exception):
    pass


def require(holds: bool, what: str) -> str:
    if not holds:
        raise RuntimeError(what)
    return what


@contextlib.contextmanager
def if_it_fits() -> Iterator[None]:
    """For checks at a large shape. A small one that runs out of memory has found a fault."""
    try:
        yield
    except (RuntimeError, OSError) as error:
        for pattern, reason in SHORTAGES.items():
            if re.search(pattern, str(error)):
                raise NotRun(reason) from error
        raise


def verdict(check: Callable[[], str]) -> Verdict:
    try:
        return Verdict(PASSED, check())
    except NotRun as reason:
        return Verdict(NOT_RUN, str(reason))
    except Exception as error:  # whatever goes wrong in one check, the others go on
        traceback.print_exc()
        lines = str(error).splitlines() or [repr(error)]
        cause = next((line for line in lines if " error: " in line), lines[0])
        return Verdict(FAILED, cause[-LONGEST_CAUSE:])


def attempt(
    check: Callable[[], str], allowed: float, left: float, report: Path, if_late: str = FAILED
) -> Verdict:
    """In a process group of its own, so that a check that hangs is ended whole.

    `allowed` is the check's own limit in seconds, and `left` what remains for all the checks.
    """
    out_of_time = Verdict(NOT_RUN, "time is up; raise --minutes")
    if left < 1:
        return out_of_time
    report.unlink(missing_ok=True)
    if (child := os.fork()) == 0:
        try:
            os.setpgrp()
            signal.signal(signal.SIGALRM, end_process_group)
            signal.alarm(int(min(allowed, left)))
            report.write_text(json.dumps(verdict(check)))
        finally:
            os._exit(0)
    _, status = os.waitpid(child, 0)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)
    exit_code = os.waitstatus_to_exitcode(status)
    if exit_code == -signal.SIGTERM:
        late = Verdict(if_late, f"it did not end within {allowed:.0f} s")
        return late if allowed <= left else out_of_time
    if exit_code != 0 or not report.exists():
        return Verdict(FAILED, f"its process ended with status {exit_code} and no result")
    return Verdict(*json.loads(report.read_text()))


def end_process_group(*_: object) -> None:
    os.killpg(0, signal.SIGTERM)
