"""What the commands return. The fields are those of the program's JSON."""

import contextlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

Figures = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """A run's `output_dir`, whether it is live, stopped or finished. Each use reads its files."""

    folder: Path

    @property
    def model(self) -> Path:
        """There once the run has finished."""
        return self.folder / "final"

    @property
    def config_file(self) -> Path:
        """The resolved config, which has another name if config.toml is the user's own."""
        resolved = self.folder / "resolved.toml"
        return resolved if resolved.exists() else self.folder / "config.toml"

    @property
    def summary(self) -> Figures:
        """summary.json, which is empty while the run is live."""
        try:
            return dict(json.loads((self.folder / "summary.json").read_bytes()))
        except FileNotFoundError:
            return {}

    @property
    def finished(self) -> bool:
        return bool(self.summary.get("finished"))

    @property
    def metrics(self) -> list[Figures]:
        """The lines of metrics.jsonl, but for one that is half written or that a crash damaged."""
        path = self.folder / "metrics.jsonl"
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        records = []
        for line in lines:
            with contextlib.suppress(ValueError):
                records.append(json.loads(line))
        return records


@dataclass(frozen=True)
class Scores:
    """Rates are shares, and None where the references have no words."""

    wer: float | None
    cer: float | None
    mer: float | None
    utterances: int
    details: Figures = field(repr=False)
    """All that `eval --json` prints, such as `wer_interval`, `against` and `by`."""

    @classmethod
    def of(cls, line: Figures) -> Self:
        return cls(line["wer"], line["cer"], line["mer"], line["utterances"], line)


@dataclass(frozen=True)
class Piece:
    start: float
    end: float
    text: str


@dataclass(frozen=True)
class Transcript:
    audio: str
    text: str
    language: str
    pieces: list[Piece]
    cut: bool
    """Whether it had to be ended, since it looped or outgrew its audio."""
    problem: str | None = None

    @classmethod
    def of(cls, line: Figures) -> Self:
        pieces = [Piece(each["start"], each["end"], each["text"]) for each in line["pieces"]]
        return cls(
            line["audio"], line["text"], line["language"], pieces, line["cut"], line.get("problem")
        )


@dataclass(frozen=True)
class Suspect:
    """An utterance, with how likely its label is wrong."""

    source: str
    key: str
    where: str
    label: str
    transcript: str
    score: float
    reason: str
    loss: float

    @classmethod
    def of(cls, line: Figures) -> Self:
        return cls(**{name: line[name] for name in cls.__dataclass_fields__})
