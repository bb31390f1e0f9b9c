"""The program's commands. Other keywords are its settings, as in `optim={"lr": 1e-4}`.

A model and its data are given by position, since `model` and `data` are tables of settings too.
"""

import os
import signal
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal

from shardvox.arguments import Data, Location, file_word, option_words, setting_words
from shardvox.job import InputError, Job
from shardvox.results import Run, Scores, Suspect, Transcript
from shardvox.run_folders import folders_to_try, released_on_failure
from shardvox.trackers import Service
from shardvox.tracking import following


def init(
    model: Location, data: Data | list[Data] | tuple[Data, ...], /, **settings: Any
) -> dict[str, Any]:
    """A config for `train` that suits the model, the data and this machine."""
    manifests = data if isinstance(data, list | tuple) else [data]
    words = ["init", file_word(model), *map(file_word, manifests), *setting_words(settings)]
    return tomllib.loads("\n".join(Job(words).run().output))


def train(
    config: Location | Mapping[str, Any],
    /,
    ranks: int = 1,
    *,
    track: Service | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Run:
    """Trains, or resumes. An interrupt saves the run before it is raised."""
    words = [*setting_words(settings), *option_words(overwrite=overwrite)]
    if not isinstance(config, Mapping):
        return run_training([file_word(config), *words], ranks, track)
    words = [os.devnull, *setting_words(config), *words]  # the program wants a file
    if "output_dir" in config or "output_dir" in settings:
        return run_training(words, ranks, track)

    def train_in(folder: Path) -> Run:
        with released_on_failure(folder):
            return run_training([*words, *setting_words({"output_dir": folder})], ranks, track)

    *doubtful, own = folders_to_try(config, settings)
    for folder in doubtful:
        with suppress(InputError):  # it holds another run
            return train_in(folder)
    return train_in(own)


def run_training(words: Sequence[str], ranks: int, track: Service | None) -> Run:
    with ExitStack() as stack:
        job = Job(["train", "--json", *words], ranks)

        def started_run() -> Run | None:
            lines = job.results()
            return Run(Path(lines[0]["output_dir"])) if lines else None

        if track is not None:
            stack.enter_context(following(track, started_run))
        job.run(stop_with=signal.SIGUSR1)
    run = started_run()
    assert run is not None
    return run


def evaluate(
    model: Location,
    data: Data,
    /,
    ranks: int = 1,
    *,
    against: Location | None = None,
    by: str | Sequence[str] = (),
    hotwords: str | Sequence[str] = (),
    blend: float | None = None,
    hypotheses: Location | None = None,
    report: Location | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Scores:
    """The error rates on one manifest or data set."""
    words = ["eval", "--json", file_word(model), file_word(data), *setting_words(settings)]
    words += [f"--by={column}" for column in as_list(by)]
    words += option_words(
        against=against,
        hotwords=",".join(as_list(hotwords)),
        blend=blend,
        hypotheses=hypotheses,
        report=report,
        overwrite=overwrite,
    )
    (line,) = Job(words, ranks).run().results()
    return Scores.of(line)


def transcribe(
    model: Location,
    audio: Data | list[Data] | tuple[Data, ...],
    /,
    ranks: int = 1,
    *,
    prompt: str = "",
    hotwords: str | Sequence[str] = (),
    **settings: Any,
) -> list[Transcript]:
    """A transcript for each recording of some files, folders, manifests or data sets."""
    inputs = audio if isinstance(audio, list | tuple) else [audio]
    words = ["transcribe", "--json", file_word(model), *map(file_word, inputs)]
    words += setting_words(settings)
    words += option_words(prompt=prompt, hotwords=",".join(as_list(hotwords)))
    job = Job(words, ranks)
    try:
        job.run()
    except InputError as error:
        error.results = [Transcript.of(line) for line in job.results()]
        raise
    return [Transcript.of(line) for line in job.results()]


def audit(model: Location, data: Data, /, ranks: int = 1, **settings: Any) -> list[Suspect]:
    """Every utterance, with the most suspect label first."""
    words = ["audit", "--json", file_word(model), file_word(data), *setting_words(settings)]
    return [Suspect.of(line) for line in Job(words, ranks).run().results()]


def export(
    model: Location,
    out: Location,
    /,
    *,
    merge: bool = False,
    round: bool = False,
    funasr: bool = False,
    format: Literal["transformers", "funasr", "gguf", "whisper-cpp"] | None = None,
    blend: float | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Path:
    """Writes the model for another program into a new folder, and returns that."""
    words = ["export", file_word(model), file_word(out), *setting_words(settings)]
    words += option_words(
        merge=merge, round=round, funasr=funasr, format=format, blend=blend, overwrite=overwrite
    )
    return Path("\n".join(Job(words).run().output))


def as_list(words: str | Sequence[str]) -> list[str]:
    return [words] if isinstance(words, str) else list(words)
