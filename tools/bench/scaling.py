"""How time and memory grow on `small`: with the batch, with utterance length, and with ranks."""

import json
import random
import wave
from pathlib import Path

from tools.harness.runs import measure, mpirun, print_table, workload


def write_clips(folder: Path, seconds: int, count: int) -> Path:
    """Noise of one length, with as many words a second as the workload has."""
    with wave.open(str(folder / f"{seconds}.wav"), "wb") as wav:
        wav.setparams((1, 2, 16000, 0, "NONE", ""))
        wav.writeframes(random.Random(0).randbytes(32000 * seconds))
    words = [
        word
        for line in (folder / "train.jsonl").read_text().splitlines()
        for word in json.loads(line)["target"].split()
    ]
    row = {"source": f"{seconds}.wav", "target": " ".join(words[: round(2.7 * seconds)])}
    manifest = folder / f"{seconds}.jsonl"
    manifest.write_text("".join(json.dumps({"key": str(i), **row}) + "\n" for i in range(count)))
    return manifest


def main() -> None:
    with workload("small") as small:
        cases = {
            "8 utterances, 1 rank": (1, []),
            "8 utterances": (2, []),
            "32 utterances": (2, ["data.batch_size=32"]),
            "80 utterances": (2, ["data.batch_size=80"]),
            "80 utterances, micro-batches of 40 s": (
                2,
                ["data.batch_size=80", "data.micro_batch_seconds=40"],
            ),
        }
        for seconds in (2, 10, 30):
            count = 60 // seconds
            settings = [
                f"data.train={write_clips(small, seconds, count)}",
                f"data.batch_size={count}",
            ]
            cases[f"{count} utterances of {seconds} s"] = (2, settings)
        rows = []
        for name, (ranks, settings) in cases.items():
            run = measure(
                mpirun(ranks), small / "lora.toml", "zero.stage=3", "train.max_steps=2", *settings
            )
            last = run["lines"][-1]
            figures = [last["audio_seconds"], last["step_seconds"], run["audio_seconds_per_second"]]
            rows.append(
                [name, *(f"{x:.1f}" for x in figures), f"{run['peak_memory_bytes'] / 1e9:.2f}"]
            )
    print_table(["A step of", "Audio, s", "Step, s", "Audio s/s", "GB per rank"], rows)


if __name__ == "__main__":
    main()
