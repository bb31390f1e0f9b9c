"""The main job on the dry GPU as it computes: stock Whisper is tuned on real speech, and served."""

import json
from pathlib import Path

import pytest

from tests.models.test_real_whisper_reference import DUTCH, sentences
from tests.support.dry_gpu import needs_dry_gpu
from tests.support.harness import TIMEOUT, Run, near, shardvox, train, write_manifest
from tests.support.whisper import Reference
from tools.harness import dry_gpu
from tools.harness.runs import ROOT, mpirun, run_quietly

pytestmark = [
    pytest.mark.reference,
    pytest.mark.skipif(not DUTCH.exists(), reason="needs the Dutch sentences"),
    needs_dry_gpu,
]
EMULATE = [str(ROOT / "tests/dry_gpu/emulate"), str(dry_gpu.LIBRARY)]  # as `./run emulate` has it


def test_whisper_tiny_follows_the_cpu_at_stage_3_and_its_export_transcribes(tmp_path: Path) -> None:
    config = tmp_path / "run.toml"
    config.write_text(
        'model = { pretrained = "openai/whisper-tiny", freeze = ["*"] }\n'
        'lora = { rank = 32, targets = ["all-linear", "encoder.all-linear"] }\n'
        f'data = {{ train = "{DUTCH / "train.csv"}", language = "nl", batch_size = 4 }}\n'
        "optim.lr = 5e-4\ntrain.max_steps = 5\nzero.stage = 3\n"
    )
    exact = train(config, tmp_path / "cpu", "device=cpu")
    run = Run(tmp_path / "gpu")
    words = ["shardvox", "train", str(config), f"output_dir={run.folder}", "device=cuda"]
    run_quietly([*EMULATE, *mpirun(2, TIMEOUT), *words])
    print(exact.losses, run.losses)
    assert run.summary["device"] == "dry GPU"
    assert 'precision = "bf16"' in (run.folder / "config.toml").read_text()
    assert run.losses == near(exact.losses, 0.05)

    export, rows = tmp_path / "export", sentences(2)
    shardvox("export", run.final, export, "--merge")
    reference = Reference(export)
    expected = [reference.transcribe(row) for row in rows]
    words = ["transcribe", str(export), str(write_manifest(tmp_path / "m.jsonl", rows)), "--json"]
    heard = run_quietly([*EMULATE, "shardvox", *words, "device=cuda", "train.precision=fp32"])
    print(expected)
    assert all(expected)
    assert [json.loads(line)["text"] for line in heard.splitlines()] == expected
