"""The folder of a run whose config is a dict, and so has no name to give it."""

import contextlib
import hashlib
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from shardvox.arguments import DIGEST_DIGITS, toml
from shardvox.job import Job
from shardvox.results import Run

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


def digest_of(values: Mapping[str, Any]) -> str:
    words = [f"{key}={toml(value)}" for key, value in sorted(values.items())]
    return hashlib.sha256(ascii(words).encode()).hexdigest()[:DIGEST_DIGITS]


def named_after(values: Mapping[str, Any]) -> Path:
    return FIRST.with_name(f"{FIRST.name}-{digest_of(values)}")


def is_first_call(digest: str) -> bool:
    """Whether runs/run is this call's, which it becomes if it is nobody's."""
    call = FIRST / CALL_FILE
    FIRST.parent.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        FIRST.mkdir()  # of several calls at once, one succeeds
        call.write_text(digest)
    return call.exists() and call.read_text() == digest


def stored_settings(folder: Path, effects: Mapping[str, str]) -> dict[str, Any]:
    file = Run(folder).config_file
    return dotted(tomllib.loads(file.read_text(encoding="utf-8")), effects) if file.exists() else {}


def folders_to_try(config: Mapping[str, Any], settings: Mapping[str, Any]) -> list[Path]:
    """The first call has runs/run, and one with another result a folder named after its digest.

    More steps go on with a run, and fewer are another. If runs/run holds a run that names no call,
    only the program can tell whether that is this one.
    """
    rows = (KEY_ROW.match(line) for line in Job(["config"]).run().output)
    effects = {row[1]: row[2] for row in rows if row}
    given = dotted(config, effects) | dotted(settings, effects)
    values = {key: value for key, value in given.items() if effects.get(key) != "nothing"}
    lengths = {key: value for key, value in values.items() if effects.get(key) == "length"}
    recipe = {key: value for key, value in values.items() if key not in lengths}

    def could_go_on_in(folder: Path) -> bool:
        stored = stored_settings(folder, effects)
        precisions = [key for key in recipe if effects.get(key) == "precision"]
        return all(value >= stored.get(key, value) for key, value in lengths.items()) and all(
            recipe[key] in ("auto", stored.get(key, recipe[key])) for key in precisions
        )

    if named_after(values).exists():
        return [named_after(values)]
    folder = named_after(recipe)
    if not folder.exists() and is_first_call(digest_of(recipe)):
        folder = FIRST
    if not could_go_on_in(folder):
        return [named_after(values)]
    names_no_call = (FIRST / "checkpoints").exists() and not (FIRST / CALL_FILE).exists()
    is_doubtful = names_no_call and not folder.exists() and could_go_on_in(FIRST)
    return [FIRST, folder] if is_doubtful else [folder]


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
