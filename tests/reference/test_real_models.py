"""Pretrained weights from the hub, on speech."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from tests.support import pytorch
from tests.support.harness import rows_of, train, write_manifest
from tests.support.texts import assert_same_tokens
from tools.bench.runs import ROOT

pytestmark = pytest.mark.reference
FSDD = ROOT.parent / "shared/speech/fsdd"


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"])
def test_token_ids_are_the_librarys(tmp_path: Path, name: str) -> None:
    assert_same_tokens(Path(hf_hub_download(name, "tokenizer.json")), tmp_path)


@pytest.mark.skipif(not FSDD.exists(), reason="needs the Free Spoken Digit Dataset")
@pytest.mark.parametrize("window", ["30s", "exact"])
def test_transformers_and_peft_give_our_features_states_and_logits(
    tmp_path: Path, window: str
) -> None:
    rows = rows_of(FSDD / "valid.jsonl")[::75]
    manifest = write_manifest(tmp_path / "digits.jsonl", rows)
    run = train(
        ROOT / "configs/fsdd.toml",
        tmp_path / "run",
        f"data.train={manifest}",
        f"model.encoder_window={window}",
        "train.epochs=3",
        ranks=2,
    )
    assert run.losses[-1] < run.losses[0]
    pytorch.assert_same_forward(run.final, manifest, rows, tmp_path)


def test_without_the_hub_the_demo_says_so_and_still_learns(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    words = [sys.executable, ROOT / "tools/demo/demo.py", "--work", tmp_path, "--utterances=800"]
    output = subprocess.check_output(words, text=True, timeout=900)
    assert "The hub cannot be reached" in output
    before, after = map(float, re.findall(r"([\d.]+)% (?:before|after)", output))
    assert after < 70 < before
