import contextlib
import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pytest

from tests.support.audio_lms import AUDIO_LMS, write_audio_lm
from tests.support.composed import ENCODERS, write_encoder
from tests.support.families import FAMILIES, write_family
from tests.support.harness import Run, make_workload, rows_of, train, write_manifest
from tests.support.whisper import SHAPES, write_whisper


def pytest_configure() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # these tests start more ranks than there are GPUs
    os.environ["DS_ACCELERATOR"] = "cpu"
    program = shutil.which("shardvox")
    if program is None:
        raise pytest.UsageError("shardvox is not on PATH; use `./run test`")
    os.environ["SHARDVOX_PROGRAM"] = program  # for the Python package


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory: pytest.TempPathFactory) -> None:
    os.environ["SHARDVOX_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@contextlib.contextmanager
def locked_folder(factory: pytest.TempPathFactory, name: str) -> Iterator[Path]:
    """A path that all workers share, and that one holds at a time."""
    own = factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / name
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


def made_once(factory: pytest.TempPathFactory, name: str, make: Callable[[Path], object]) -> Path:
    """A folder that the first worker to need it fills, and that all workers then read."""
    with locked_folder(factory, name) as folder:
        done = folder.with_suffix(".done")
        if not done.exists():
            folder.mkdir()
            make(folder)
            done.touch()
    return folder


@pytest.fixture
def small(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """The yardstick's `small`, for one test at a time, since each takes up to 10 GB of memory."""
    made_once(tmp_path_factory, "small", lambda folder: make_workload("small", folder, 48))
    with locked_folder(tmp_path_factory, "small") as folder:
        yield folder


@pytest.fixture(scope="session")
def speech_llms(tmp_path_factory: pytest.TempPathFactory) -> dict[str, Path]:
    """A small model of each family, as transformers saves it."""
    writers = dict.fromkeys(FAMILIES, write_family) | dict.fromkeys(AUDIO_LMS, write_audio_lm)
    return {
        kind: made_once(tmp_path_factory, kind, partial(write, kind))
        for kind, write in writers.items()
    }


@pytest.fixture(scope="session")
def encoders(toy: Path, tmp_path_factory: pytest.TempPathFactory) -> dict[str, Path]:
    """A small one of each kind that a composed model takes."""
    waveform = {
        kind: made_once(tmp_path_factory, kind, partial(write_encoder, kind)) for kind in ENCODERS
    }
    return {"whisper": toy / "encoder", **waveform}


@pytest.fixture(scope="session")
def whispers(tmp_path_factory: pytest.TempPathFactory) -> dict[str, Path]:
    """A small Whisper in each of the released shapes."""
    return {
        shape: made_once(tmp_path_factory, shape, partial(write_whisper, shape)) for shape in SHAPES
    }


@pytest.fixture(scope="session")
def toy(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The yardstick's `toy`, with `few.jsonl` (11 utterances) and `held.jsonl` (5 others)."""

    def make(folder: Path) -> None:
        make_workload("toy", folder, 256)
        rows = rows_of(folder / "train.jsonl")
        write_manifest(folder / "few.jsonl", rows[:11])
        write_manifest(folder / "held.jsonl", rows[11:16])

    return made_once(tmp_path_factory, "toy", make)


@pytest.fixture
def own_toy(toy: Path, tmp_path: Path) -> Path:
    """A copy that a test may change."""
    copy = shutil.copytree(toy, tmp_path / "toy", ignore=shutil.ignore_patterns("audio"))
    (copy / "audio").symlink_to(toy / "audio")
    return copy


@pytest.fixture(scope="session")
def tuned(toy: Path, tmp_path_factory: pytest.TempPathFactory) -> Run:
    """Adapters in both halves, trained until `held.jsonl` is partly memorised."""
    settings = [f"data.train={toy / 'held.jsonl'}", "lora.targets=encoder.q_proj,encoder.fc2"]
    settings += ["zero.stage=3", "train.max_steps=60"]

    def make(folder: Path) -> None:
        train(toy / "lora.toml", folder, *settings, ranks=2)

    return Run(made_once(tmp_path_factory, "tuned", make))
