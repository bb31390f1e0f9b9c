"""Jobs of more ranks than one team, and of more than this machine could start."""

import json
import resource
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.support.harness import edit_json, near, rows_of, train, write_manifest
from tools.harness import dry_gpu
from tools.harness.simulated_ranks import CLIPS_PER_RANK, simulate

PARTS = 1024


def test_two_teams_give_one_ranks_curve(toy: Path, tmp_path: Path) -> None:
    rows = rows_of(toy / "train.jsonl")[:46]
    cut = tmp_path / "cut.flac"
    subprocess.run(["ffmpeg", "-v", "error", "-i", rows[3]["source"], cut], check=True)
    cut.write_bytes(cut.read_bytes()[:9000])
    rows[3]["source"] = str(cut)
    settings = [f"data.train={write_manifest(tmp_path / 'train.jsonl', rows)}", "optim.lr=1e-3"]
    settings += ["data.batch_size=23", "data.micro_batch_seconds=17", "data.max_bad_share=0.1"]
    settings += ["lora.dropout=0.1", "augment.no_speech_share=0.2", "train.max_steps=2"]
    settings += [f"data.valid={toy / 'held.jsonl'}"]
    one = train(toy / "lora.toml", tmp_path / "one", *settings)
    nine = train(toy / "lora.toml", tmp_path / "nine", *settings, "zero.stage=3", ranks=9)
    assert nine.losses == near(one.losses)
    assert nine.column("labels") == one.column("labels")
    assert nine.column("audio_seconds") == near(one.column("audio_seconds"))
    assert nine.validations[-1]["valid_loss"] == pytest.approx(
        one.validations[-1]["valid_loss"], abs=1e-4
    )
    assert "cut.flac" in (nine.folder / "skipped.jsonl").read_text()


def split_into_parts(checkpoint: Path) -> None:
    """One rank's checkpoint, as the manual says that PARTS ranks would have written it."""
    parts: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
    for name, values in load_file(checkpoint / "rank-00000.safetensors").items():
        stem, first = name.rsplit("@", 1)
        start = int(first)
        for rank, piece in enumerate(np.array_split(values, PARTS)):
            if len(piece) > 0:
                parts[rank][f"{stem}@{start}"] = piece
            start += len(piece)
    for rank, pieces in parts.items():
        save_file(pieces, checkpoint / f"rank-{rank:05}.safetensors")
    edit_json(checkpoint / "checkpoint.json", ranks=PARTS)
    names = sorted(path.name for path in checkpoint.iterdir() if path.name != "CHECKSUMS")
    sums = subprocess.check_output(["xxhsum", "-H3", "-q", *names], cwd=checkpoint)
    (checkpoint / "CHECKSUMS").write_bytes(sums)


@pytest.mark.reference
def test_a_checkpoint_of_1024_parts_resumes_on_2_ranks_with_few_open_files(
    toy: Path, tmp_path: Path
) -> None:
    config, settings = toy / "full.toml", ["optim.lr=1e-3", "train.max_steps=4"]
    unbroken = train(config, tmp_path / "unbroken", *settings)
    run = train(config, tmp_path / "run", *settings, "train.max_steps=2")
    split_into_parts(run.checkpoint(2))
    assert json.loads((run.checkpoint(2) / "checkpoint.json").read_text())["ranks"] == PARTS

    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    resumed = train(config, run.folder, *settings, ranks=2, preexec_fn=limit)
    assert "resuming after step 2" in resumed.log
    assert resumed.losses == near(unbroken.losses)


@pytest.mark.skipif(not dry_gpu.LIBRARY.exists(), reason="built without CUDA")
@pytest.mark.parametrize("way", ["zero.stage=2", "zero.stage=3 zero.frozen_within_host=true"])
def test_one_of_1024_ranks_has_no_race_and_holds_about_what_one_of_8_does(
    toy: Path, tmp_path: Path, way: str
) -> None:
    rows = rows_of(toy / "few.jsonl")[:1] * (2 * CLIPS_PER_RANK * PARTS)
    manifest = write_manifest(
        tmp_path / "many.jsonl", [{**row, "key": str(i)} for i, row in enumerate(rows)]
    )
    settings = [
        f"data.train={manifest}",
        "train.precision=bf16",
        "train.max_steps=1000",
        *way.split(),
    ]
    few, many = (
        simulate(toy / "lora.toml", settings, ranks, steps=2, checks=True) for ranks in (8, PARTS)
    )
    assert many.host_bytes <= 1.25 * few.host_bytes
    assert many.open_files <= 1.25 * few.open_files
