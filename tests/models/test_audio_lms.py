"""Voxtral and Qwen2-Audio, against transformers and mistral_common."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from peft import PeftModel

from tests.support import pytorch
from tests.support.audio_lms import AUDIO_LMS, AudioLm, write_tekken
from tests.support.families import our_name
from tests.support.harness import first_is_quick, rows_of, shardvox, train
from tests.support.parity import assert_same_outputs, assert_same_training
from tests.support.texts import TEXTS


@pytest.mark.parametrize("kind", first_is_quick(AUDIO_LMS))
def test_outputs_losses_and_gradients(speech_llms: dict, tmp_path: Path, kind: str) -> None:
    folder = speech_llms[kind]
    reference, rows = AudioLm(kind, folder / "model"), rows_of(folder / "clips.jsonl")
    if kind == "voxtral":
        soundfile.write(long := tmp_path / "long.wav", np.sin(np.arange(500_001) / 9) / 3, 16000)
        rows = [*rows[:2], {"source": str(long), "target": "two windows", "language": "nl"}]
    assert_same_outputs(folder / "model", reference.forward, rows, tmp_path)
    assert_same_training(
        folder / "run.toml", reference.model, reference.forward, rows[:3], tmp_path, our_name
    )


@pytest.mark.parametrize("kind", first_is_quick(AUDIO_LMS))
def test_the_exports_give_our_logits_and_transcript(
    speech_llms: dict, tmp_path: Path, kind: str
) -> None:
    folder = speech_llms[kind]
    rows = rows_of(folder / "short.jsonl")
    run = train(folder / "run.toml", tmp_path / "run", "lora.targets=all-linear,encoder.v_proj")
    ours = pytorch.probe(run.final, folder / "short.jsonl", tmp_path / "probe")["logits"]
    words = ["transcribe", run.final, rows[1]["source"], "decode.max_tokens_per_second=0", "--json"]
    text = json.loads(shardvox(*words).stdout)["text"]
    shardvox("export", run.final, tmp_path / "adapter")
    shardvox("export", run.final, tmp_path / "merged", "--merge")
    adapted = AudioLm(kind, folder / "model")
    assert pytorch.distance(ours, adapted.forward(rows)["logits"]) > 0.01
    PeftModel.from_pretrained(adapted.model, tmp_path / "adapter")
    for reference in (adapted, AudioLm(kind, tmp_path / "merged")):
        assert pytorch.distance(ours, reference.forward(rows)["logits"]) < 1e-4
        assert "".join(reference.transcribe(rows[1], 8).split()) == "".join(text.split())


def test_a_config_that_leaves_sizes_to_transformers_is_as_large_as_there(
    speech_llms: dict, tmp_path: Path
) -> None:
    """As the released Qwen2-Audio's does."""
    folder = speech_llms["qwen2_audio"]
    model = shutil.copytree(folder / "model", tmp_path / "model")
    (model / "model.safetensors").unlink()
    config = json.loads((model / "config.json").read_text())
    config["text_config"] = {"model_type": "qwen2", "intermediate_size": 11008}
    (model / "config.json").write_text(json.dumps(config))
    settings = [f"model.pretrained={model}", 'model.allow_missing=["*"]', "zero.stage=0"]
    plan = json.loads(shardvox("plan", folder / "run.toml", "--json", *settings).stdout)
    assert plan["state_bytes"]["parameters"] / 4 == pytest.approx(7.72e9, rel=0.01)


def test_tekkens_whole_vocabulary_gives_mistral_commons_ids(tmp_path: Path) -> None:
    write_tekken(file := tmp_path / "tekken.json")
    texts = [*TEXTS, "aaaaaaaaaaaaaaaaa", "[INST] is text here"]
    (tmp_path / "texts.json").write_text(json.dumps(texts))
    words = ["shardvox-probe", "tokens", file, tmp_path / "texts.json"]
    results = json.loads(subprocess.run(words, check=True, capture_output=True).stdout)
    theirs = Tekkenizer.from_file(file)
    assert [result["plain"] for result in results] == [
        theirs.encode(text, bos=False, eos=False) for text in texts
    ]
    assert [result["decoded"] for result in results] == texts
