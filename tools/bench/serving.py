"""A tuned Whisper and the stock one in the runtimes that serve them, on clips and on long audio."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import soundfile

from tools.harness.runs import ROOT, Figures, evaluate, print_table, run_quietly
from tools.peers import runtimes
from tools.peers.peer_whisper import word_error_rate
from tools.peers.served_whisper import export_whisper, on_clips

PAUSE_SECONDS = 0.4


def join_clips(rows: list[Figures], path: Path) -> str:
    """Returns what is said."""
    pause = np.zeros(round(PAUSE_SECONDS * runtimes.RATE), np.float32)
    parts = [part for row in rows for part in (runtimes.read_audio(row["audio"]), pause)]
    soundfile.write(path, np.concatenate(parts), runtimes.RATE)
    return " ".join(row["reference"] for row in rows)


def on_recording(
    model: str | Path, rows: list[Figures], exports: tuple[Path, Path], language: str
) -> dict[str, float]:
    long = exports[0].with_name("long.wav")
    said = join_clips(rows, long)
    words = ["shardvox", "transcribe", str(model), str(long), f"data.language={language}", "--json"]
    heard = {
        "Shardvox": [json.loads(run_quietly(words))["text"]],
        "faster-whisper": runtimes.faster_whisper_long(exports[0], language)([long]),
        "whisper.cpp": runtimes.whisper_cpp(exports[1], language)([long]),
    }
    return {name: word_error_rate([said], texts) for name, texts in heard.items()}


def show(title: str, rates: dict[str, float]) -> None:
    print_table([title, "WER"], [[name, f"{rate:.1%}"] for name, rate in rates.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tuned", help="a MODEL")
    parser.add_argument("--stock", default="openai/whisper-tiny")
    parser.add_argument(
        "--manifest", type=Path, default=ROOT.parent / "shared/speech/dutch/test.csv"
    )
    parser.add_argument("--language", default="nl")
    args = parser.parse_args()
    for name, model in (("Tuned", args.tuned), ("Stock", args.stock)):
        rows = evaluate(model, args.manifest, f"data.language={args.language}")
        with tempfile.TemporaryDirectory() as work:
            exports = export_whisper(model, Path(work))
            show(f"{name}, one recording", on_recording(model, rows, exports, args.language))
            show(f"{name}, clips", on_clips(rows, exports, args.language))


if __name__ == "__main__":
    main()
