"""Fine-tune a speech LLM on synthetic spoken digits, and show the error rate before and after."""

import argparse
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

from offline_model import write_offline_model

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
ACCENTS = ["en-us", "en-gb", "en-gb-scotland", "en-gb-x-rp", "en-029"]
SPEAKERS = ["m1", "m3", "m7", "f1", "f2", "f4"]
MPIRUN = ["mpirun", "--quiet", "--timeout", "3600", "-n", "2", "--bind-to", "none"]
HUB_FAILURES = ("the hub cannot be reached", "the hub does not offer it")


def synthesise(folder: Path, name: str, count: int, easy_first: bool = False) -> Path:
    """Writes a manifest of one to four digits an utterance, each in a voice of its own."""
    rng = random.Random(name)
    (folder / name).mkdir(parents=True)
    lines = []
    for index in range(count):
        # The model finds the digits far sooner if it does not have to find their order too.
        longest = min(4, 1 + 6 * index // count) if easy_first else 4
        text = " ".join(rng.choices(DIGITS, k=rng.randint(1, longest)))
        source = f"{name}/{index:04}.wav"
        voice = f"{rng.choice(ACCENTS)}+{rng.choice(SPEAKERS)}"
        style = ["-v", voice, "-s", str(rng.randint(150, 190)), "-p", str(rng.randint(35, 65))]
        subprocess.run(["espeak-ng", "-z", *style, "-w", folder / source, text], check=True)
        lines.append(json.dumps({"key": f"{name}{index}", "source": source, "target": text}))
    manifest = folder / f"{name}.jsonl"
    manifest.write_text("\n".join(lines) + "\n")
    return manifest


def shardvox(*words: str | Path) -> tuple[int, str]:
    """Runs it on two ranks, and returns its exit status and what it logged."""
    with subprocess.Popen([*MPIRUN, "shardvox", *words], stderr=subprocess.PIPE) as process:
        assert process.stderr is not None
        log = b""
        for line in process.stderr:
            sys.stderr.buffer.write(line)
            sys.stderr.flush()
            log += line
    return process.returncode, log.decode(errors="replace")


def evaluate(model: Path, manifest: Path) -> tuple[float, list[dict[str, str]]]:
    hypotheses = model.parent / "hypotheses.jsonl"
    command = ["shardvox", "eval", str(model), str(manifest), "--json", "--hypotheses"]
    # Four digits need few tokens, and the untuned model would ramble on.
    settings = [str(hypotheses), "decode.max_tokens_per_second=4", "decode.batch_size=32"]
    result = subprocess.run([*MPIRUN, *command, *settings], stdout=subprocess.PIPE, check=True)
    rows = [json.loads(line) for line in hypotheses.read_text().splitlines()]
    return json.loads(result.stdout)["wer"], rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--utterances", type=int, default=4000, help="to train on")
    parser.add_argument("--work", type=Path, default=ROOT / "runs", help="where demo/ is made")
    args = parser.parse_args()
    folder = args.work.resolve() / "demo"
    if folder.exists() and not (folder / "speech").is_dir():
        sys.exit(f"{folder} is not an earlier demo's; move it away, or give --work")
    shutil.rmtree(folder, ignore_errors=True)

    print(f"Synthesising speech in {folder}", flush=True)
    train = synthesise(folder / "speech", "train", args.utterances, easy_first=True)
    test = synthesise(folder / "speech", "test", 100)

    recipe = ["train", str(ROOT / "configs" / "demo.toml"), f"data.train={train}"]
    untuned = [f"output_dir={folder / 'untuned'}", "train.max_steps=0"]
    status, log = shardvox(*recipe, *untuned)
    if status == 2 and any(failure in log for failure in HUB_FAILURES):
        print("The hub cannot be reached, so a small model trains from random weights.", flush=True)
        recipe += write_offline_model(folder / "random", DIGITS)
        status, _ = shardvox(*recipe, *untuned)
    if status != 0:
        sys.exit(status)
    before, untuned_rows = evaluate(folder / "untuned" / "final", test)

    subprocess.run([*MPIRUN, "shardvox", *recipe, f"output_dir={folder / 'tuned'}"], check=True)
    after, tuned_rows = evaluate(folder / "tuned" / "final", test)

    print(f"\n{'said':<26}{'before':<30}after")
    for old, new in list(zip(untuned_rows, tuned_rows, strict=True))[:8]:
        print(f"{old['reference']:<26}{old['hypothesis'][:28]:<30}{new['hypothesis']}")
    print(f"\nWER on {len(tuned_rows)} held-out utterances: {before:.1%} before, {after:.1%} after")
    print(f"The model is in {folder / 'tuned' / 'final'}")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.cmd[0]} failed with status {error.returncode}")
