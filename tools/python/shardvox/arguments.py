"""Python's values as words of the program's command line."""

import hashlib
import json
import numbers
import os
import stat
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

DIGEST_DIGITS = 8


@runtime_checkable
class Dataset(Protocol):
    """What is used of a `datasets.Dataset`."""

    _fingerprint: str

    @property
    def features(self) -> Mapping[str, object]: ...

    @property
    def data(self) -> Any: ...

    def save_to_disk(self, dataset_path: str) -> None: ...


Location: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = Location | Dataset


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shardvox"
    return Path(os.environ.get("SHARDVOX_CACHE") or usual).absolute()


def audio_files(dataset: Dataset) -> Iterator[str]:
    """Those that its `Audio` columns name, and that saving it copies."""
    for name, feature in dataset.features.items():
        if type(feature).__name__ == "Audio":
            for chunk in dataset.data.column(name).chunks:
                yield from chunk.field("path").filter(chunk.field("bytes").is_null()).to_pylist()


def version_of(dataset: Dataset) -> str:
    """Its own fingerprint does not change with its audio files."""
    stamps = hashlib.sha256()
    for file in audio_files(dataset):
        if file and os.path.exists(file):
            status = os.stat(file)
            stamps.update(f"{status.st_size} {status.st_mtime_ns} ".encode())
    return f"{dataset._fingerprint}-{stamps.hexdigest()[:DIGEST_DIGITS]}"


def saved(dataset: Dataset) -> Path:
    """Its folder is named after its content, so that a resume finds the same files."""
    datasets = cache_folder() / "datasets"
    datasets.mkdir(parents=True, exist_ok=True)
    datasets.chmod(stat.S_IRWXU)  # the copies are the user's alone
    folder = datasets / version_of(dataset) / "dataset"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            partial = Path(scratch) / folder.name
            dataset.save_to_disk(str(partial))
            partial.rename(folder)
    return folder


def file_word(data: Data) -> str:
    """With "./", so that no name is taken for a setting, an option or mpirun's ":"."""
    if isinstance(data, Dataset):
        return str(saved(data))
    if not isinstance(data, str | os.PathLike):
        raise TypeError(f"expected a path or a datasets.Dataset, not {type(data).__name__}")
    path = os.fspath(data)
    could_be_misread = "=" in path or path.startswith(("-", ":"))
    return os.path.join(os.curdir, path) if could_be_misread else path


def toml(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, numbers.Real):
        return str(value)
    if isinstance(value, str | os.PathLike):
        # JSON's escapes are TOML's, which also needs one for DEL.
        return json.dumps(os.fspath(value), ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, Dataset):
        return toml(saved(value))
    if isinstance(value, Mapping):
        pairs = (f"{toml(key)}={toml(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml, value))}]"
    raise TypeError(f"a setting cannot be a {type(value).__name__}")


def setting_words(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={toml(value)}" for key, value in settings.items()]


def option_words(**options: Location | float | None) -> list[str]:
    """Without those that are None, False or empty."""
    words = []
    for name, value in options.items():
        option = "--" + name.replace("_", "-")
        if value is True:
            words.append(option)
        elif value is not None and value is not False and value != "":
            words.append(f"{option}={value}")
    return words
