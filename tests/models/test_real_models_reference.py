"""Pretrained weights from the hub, on speech."""

import re
import subprocess
import sys
from pathlib import Path
from statistics import median

import pytest
import soundfile
import soxr
import torch
from huggingface_hub import hf_hub_download

from tests.support import pytorch
from tests.support.composed import Composed
from tests.support.harness import near, rows_of, train, write_manifest
from tests.support.parity import assert_same_outputs
from tests.support.texts import assert_same_tokens
from tools.harness.runs import ROOT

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


@pytest.mark.skipif(not FSDD.exists(), reason="needs the Free Spoken Digit Dataset")
def test_the_released_wav2vec2_gives_transformers_states_losses_and_gradients(
    toy: Path, tmp_path: Path
) -> None:
    rows = rows_of(FSDD / "valid.jsonl")[::110]
    for index, row in enumerate(rows):
        audio, rate = soundfile.read(row["source"], dtype="float32")
        row["source"] = str(tmp_path / f"{index}.wav")
        soundfile.write(row["source"], soxr.resample(audio, rate, 16000), 16000)
    reference = Composed("facebook/wav2vec2-base-960h", "stack", toy, tmp_path)
    manifest = write_manifest(tmp_path / "digits.jsonl", rows)
    start = train(
        reference.config, tmp_path / "start", f"data.train={manifest}", "train.max_steps=0"
    )
    assert_same_outputs(start.final, reference, rows, tmp_path)

    def loss_and_gradients() -> tuple[float, dict[str, torch.Tensor]]:
        reference.zero_grad()
        found = reference(rows)
        (loss := torch.nn.functional.cross_entropy(found["logits"], found["targets"])).backward()
        return loss.item(), {
            name: weight.grad.double()
            for name, weight in reference.named_parameters()
            if weight.grad is not None and not name.endswith("k_proj.bias")
        }

    # On these weights fp32 itself is about 1e-3 from the true gradients, and its worst tensor
    # moves severalfold with the order of the sums. So ours is held to the order of that error.
    loss, theirs = loss_and_gradients()
    reference.double().encoder.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
    exact = loss_and_gradients()[1]
    their_errors = [pytorch.distance(theirs[name], exact[name]) for name in exact]
    for stage, ranks in ((0, 1), (3, 2)):
        settings = [f"data.train={manifest}", "train.max_steps=1", f"zero.stage={stage}"]
        run = train(reference.config, tmp_path / f"stage-{stage}", *settings, ranks=ranks)
        assert run.losses == near([loss])
        means = pytorch.read_checkpoint(run.checkpoint(1), "mean")
        errors = [pytorch.distance(10 * means[name].double(), exact[name]) for name in exact]
        print(stage, median(errors), max(errors), median(their_errors), max(their_errors))
        assert median(errors) < 10 * median(their_errors)
        assert all(error < 1e-2 for error in errors)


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
