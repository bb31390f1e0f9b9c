"""The folder of a run whose config is a dict, and so has no name to give it."""

import contextlib
import hashlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from shardvox.arguments import DIGEST_DIGITS, toml
from shardvox.job import Job

FIRST = Path("runs/run")
CALL_FILE = ".call"
"""In `FIRST`, the digest of the call whose run that is."""
KEY_ROW = re.compile(r"^\| `(\S+)` \|.*\| ([a-z ]+) \|$")


def dotted(table: Mapping[str, Any], keys: Mapping[str, str], start: str = "") -> dict[str, Any]:
    values = {}
    for name, value in table.items():
        if isinstance(value, Mapping) and start + name not in keys:
            values.update(dotted(value, keys, f"{start}{name}."))
        else:
            values[start + name] = value
    return values


def digest_of(config: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    """Of the settings that can change the result, however they are nested and ordered."""
    rows = (KEY_ROW.match(line) for line in Job(["config"]).run().output)
    effects = {row[1]: row[2] for row in rows if row}
    values = dotted(config, effects) | dotted(settings, effects)
    words = [
        f"{key}={toml(value)}"
        for key, value in sorted(values.items())
        if effects.get(key) != "nothing"
    ]
    return hashlib.sha256(ascii(words).encode()).hexdigest()[:DIGEST_DIGITS]


def folders_to_try(digest: str) -> list[Path]:
    """The first call has runs/run, and any other a folder that is named after its digest.

    If runs/run holds a run that names no call, only the program can tell whether it is this one.
    """
    own = FIRST.with_name(f"{FIRST.name}-{digest}")
    if own.exists():
        return [own]
    call = FIRST / CALL_FILE
    FIRST.parent.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        FIRST.mkdir()  # of several calls at once, one succeeds
        call.write_text(digest)
    if call.exists():
        return [FIRST if call.read_text() == digest else own]
    return [FIRST, own] if (FIRST / "checkpoints").exists() else [own]


@contextlib.contextmanager
def released_on_failure(folder: Path) -> Iterator[None]:
    """So that a call with a mistake in it does not keep runs/run from the corrected one."""
    try:
        yield
    except BaseException:
        if folder == FIRST and [path.name for path in FIRST.iterdir()] == [CALL_FILE]:
            (FIRST / CALL_FILE).unlink()
            FIRST.rmdir()
        raise
