"""Fine-tune speech recognisers with ZeRO. Each function runs the `shardvox` program."""

from shardvox.commands import audit, evaluate, export, init, train, transcribe
from shardvox.job import Error, InputError
from shardvox.results import Piece, Run, Scores, Suspect, Transcript
from shardvox.tracking import track
from shardvox.upload import push

__all__ = [
    "Error",
    "InputError",
    "Piece",
    "Run",
    "Scores",
    "Suspect",
    "Transcript",
    "audit",
    "evaluate",
    "export",
    "init",
    "push",
    "track",
    "train",
    "transcribe",
]
