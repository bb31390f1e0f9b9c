"""A Whisper's exports, scored in faster-whisper and in whisper.cpp."""

from pathlib import Path

from tools.harness.runs import Figures, run_quietly
from tools.peers import runtimes
from tools.peers.peer_whisper import word_error_rate


def export_whisper(model: str | Path, work: Path) -> tuple[Path, Path]:
    """The exports for faster-whisper and for whisper.cpp."""
    run_quietly(["shardvox", "export", str(model), str(work / "merged"), "--merge"])
    run_quietly(["shardvox", "export", str(model), str(work / "ggml"), "--format=whisper-cpp"])
    return runtimes.convert_for_faster_whisper(work / "merged", work / "ct2"), work / "ggml"


def on_clips(rows: list[Figures], exports: tuple[Path, Path], language: str) -> dict[str, float]:
    files = [Path(row["audio"]) for row in rows]
    hypotheses = {
        "Shardvox": [row["hypothesis"] for row in rows],
        "faster-whisper": runtimes.faster_whisper_clips(exports[0], language, beams=1)(files),
        "whisper.cpp": runtimes.whisper_cpp(exports[1], language, "--no-timestamps")(files),
    }
    references = [row["reference"] for row in rows]
    return {name: word_error_rate(references, texts) for name, texts in hypotheses.items()}
