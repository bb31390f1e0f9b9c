"""Decoding a manifest on this machine's cores, beside other runtimes with the same model.

Shardvox is timed as a whole program, loading included, and the others once they have loaded. What
loading takes is shown apart.
"""

import argparse
import contextlib
import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import soundfile

from tools.harness.runs import ROOT, evaluate, print_table, run_quietly
from tools.peers import runtimes
from tools.peers.peer_whisper import word_error_rate

Peers = dict[str, runtimes.Transcriber]


@contextlib.contextmanager
def peers_of(args: argparse.Namespace, beams: int, work: Path) -> Iterator[Peers]:
    """Those that can run the model."""
    merged = work / "merged"
    if (merged / "load.py").exists():
        yield {"transformers": runtimes.transformers_composed(merged, beams)}
    elif json.loads((merged / "config.json").read_text())["model_type"] == "whisper":
        converted = runtimes.convert_for_faster_whisper(merged, work / f"converted-{beams}")
        yield {
            "transformers": runtimes.transformers_whisper(merged, args.language, beams),
            "faster-whisper": runtimes.faster_whisper_clips(converted, args.language, beams),
            "faster-whisper, int8": runtimes.faster_whisper_clips(
                converted, args.language, beams, "int8"
            ),
        }
    elif beams > 1:
        yield {"transformers": runtimes.transformers_voxtral(merged, beams)}
    else:
        run_quietly(["shardvox", "export", args.model, str(work / "gguf"), "--format=gguf"])
        with runtimes.llama_cpp(work / "gguf") as server:
            library = runtimes.transformers_voxtral(merged, beams)
            yield {"transformers": library, "llama.cpp, fp16 weights": server}


def loading_seconds(model: str, work: Path) -> float:
    """Of a run that decodes next to nothing: eight tokens for a tenth of a second."""
    soundfile.write(work / "blip.wav", [0.0] * (runtimes.RATE // 10), runtimes.RATE)
    words = ["shardvox", "transcribe", model, str(work / "blip.wav"), "device=cpu"]
    start = time.perf_counter()
    run_quietly([*words, "decode.max_tokens_per_second=0"])
    return time.perf_counter() - start


def race(args: argparse.Namespace, beams: int, peers: Peers) -> list[list[str]]:
    settings = ["device=cpu", f"decode.beams={beams}"]
    settings += [f"data.language={args.language}"] if args.language else []
    ours = {"Shardvox": [], **{f"Shardvox, `{each}`": [each] for each in args.also}}
    seconds, heard = defaultdict(list), {}
    for _ in range(args.rounds):
        for name, more in ours.items():
            start = time.perf_counter()
            rows = evaluate(args.model, args.manifest, *settings, *more)
            seconds[name].append(time.perf_counter() - start)
            heard[name] = [row["hypothesis"] for row in rows]
        for name, transcribe in peers.items():
            start = time.perf_counter()
            heard[name] = transcribe([Path(row["audio"]) for row in rows])
            seconds[name].append(time.perf_counter() - start)
    references = [row["reference"] for row in rows]
    return [
        [
            *(str(beams), name, f"{median(times):.1f}"),
            f"{median(times) / median(seconds['Shardvox']):.2f}",
            f"{word_error_rate(references, heard[name]):.1%}",
            str(sum(a.split() == b.split() for a, b in zip(heard[name], heard["Shardvox"]))),
        ]
        for name, times in seconds.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument(
        "--manifest", type=Path, default=ROOT.parent / "shared/speech/dutch/test.csv"
    )
    parser.add_argument("--language", default="nl", help="empty for a composed model")
    parser.add_argument("--beams", type=int, nargs="+", default=[1, 5])
    parser.add_argument("--also", nargs="*", default=[], help="settings to time Shardvox with too")
    parser.add_argument("--skip", nargs="*", default=[], help="peers to leave out, by name")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        run_quietly(["shardvox", "export", args.model, str(work / "merged"), "--merge"])
        for beams in args.beams:
            with peers_of(args, beams, work) as peers:
                raced = {name: peer for name, peer in peers.items() if name not in args.skip}
                head = ["Beams", "Runtime", "Seconds", "Over Shardvox's", "WER", "Same transcripts"]
                print_table(head, race(args, beams, raced))
        loading = median(loading_seconds(args.model, work) for _ in range(args.rounds))
        print(f"Shardvox takes {loading:.1f} s to load and to decode eight tokens")


if __name__ == "__main__":
    main()
