"""Exports in the real faster-whisper, whisper.cpp and llama.cpp."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.harness import edit_json, shardvox, train, write_manifest
from tests.support.served import train_voxtral
from tools.harness.runs import ROOT, evaluate
from tools.peers import runtimes, served_whisper
from tools.peers.peer_whisper import word_error_rate

SPEECH = ROOT.parent / "shared/speech"
pytestmark = pytest.mark.reference
needs_speech = pytest.mark.skipif(not SPEECH.exists(), reason="needs recorded speech")
needs_whisper_cpp = pytest.mark.skipif(not shutil.which("whisper-cli"), reason="needs whisper.cpp")
needs_llama_cpp = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp")


@pytest.fixture(autouse=True)
def one_thread(monkeypatch: pytest.MonkeyPatch) -> None:
    """ggml's threads spin while they wait for each other, which other tests make last."""
    monkeypatch.setattr(runtimes, "THREADS", 1)


def cards_commands(folder: Path) -> list[str]:
    return re.findall(r"```sh\n(.*?)\n```", (folder / "README.md").read_text())


def run_on(audio: str, command: str, folder: Path) -> str:
    samples = runtimes.read_audio(Path(audio))
    soundfile.write(folder / "audio.wav", samples, runtimes.RATE, subtype="FLOAT")
    result = subprocess.run(shlex.split(command), cwd=folder, capture_output=True, timeout=300)
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return result.stdout.decode(errors="replace").strip()


def served_as_the_card_says(folder: Path, rows: list[dict]) -> list[str]:
    """By llama-server's endpoint for transcriptions, but on a port that is free."""
    serve, ask = cards_commands(folder)
    with runtimes.llama_server(shlex.split(serve), folder) as address:
        ask = ask.replace("http://127.0.0.1:8080", address) + " --noproxy 127.0.0.1"
        return [json.loads(run_on(row["source"], ask, folder))["text"].strip() for row in rows]


def tones(folder: Path, texts: list[str], samples: int) -> list[dict]:
    """A small random encoder learns to tell these apart in seconds, unlike speech."""
    rows = []
    for hertz, text in zip((300, 1200, 4000), texts):
        tone = 0.3 * np.sin(2 * np.pi * hertz * np.arange(samples) / 16000)
        soundfile.write(path := folder / f"{hertz}.wav", tone, 16000)
        rows.append({"source": str(path), "target": text})
    return rows


@needs_speech
@needs_whisper_cpp
def test_both_whisper_runtimes_hear_what_the_adapters_learnt(tmp_path: Path) -> None:
    # conda-forge's whisper.cpp is built without AVX, and takes a quarter of a minute for each clip.
    clips = 4
    header, *lines = (SPEECH / "dutch/valid.csv").read_text().splitlines()
    (manifest := tmp_path / "few.csv").write_text("\n".join([header, *lines[:clips]]))
    root = f"data.audio_root={SPEECH / 'dutch'}"
    (config := tmp_path / "run.toml").write_text(
        'model = { pretrained = "openai/whisper-tiny", freeze = ["*"] }\nlora.rank = 16\n'
        'data = { train = "few.csv", batch_size = 8, language = "nl" }\n'
        "optim.lr = 2e-3\ntrain.max_steps = 12\nwindow = { finish_steps = 0, whole_share = 0.1 }\n"
    )
    model = train(config, tmp_path / "run", root).final
    rows = evaluate(model, manifest, root)
    exports = served_whisper.export_whisper(model, tmp_path)
    stock = evaluate("openai/whisper-tiny", manifest, root, "data.language=nl")
    before = word_error_rate(*([row[key] for row in stock] for key in ("reference", "hypothesis")))
    rates = served_whisper.on_clips(rows, exports, "nl")
    assert rates["Shardvox"] < before / 2
    assert rates == pytest.approx(dict.fromkeys(rates, rates["Shardvox"]), abs=0.015)
    command = f"{cards_commands(exports[1])[0]} -t {runtimes.THREADS} -nt"
    assert run_on(rows[0]["audio"], command, exports[1]) == rows[0]["hypothesis"]

    pinned = json.loads((model / "model.json").read_text())["settings"]["model.pretrained"]
    name, commit = pinned.split("@")
    shardvox("export", model, adapter := tmp_path / "adapter")
    assert json.loads((adapter / "adapter_config.json").read_text())["revision"] == commit
    for folder in (adapter, tmp_path / "merged", exports[1]):
        assert f"{name} at commit `{commit}`" in (folder / "README.md").read_text()


@needs_llama_cpp
def test_llama_cpp_gives_a_composed_models_transcripts(own_toy: Path, tmp_path: Path) -> None:
    rope = {"rope_type": "llama3", "rope_theta": 1e5, "original_max_position_embeddings": 64}
    rope |= {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    edit_json(own_toy / "decoder/config.json", rope_parameters=rope)
    rows = tones(tmp_path, ["12", "34", "56"], samples=25 * 16000)
    manifest = write_manifest(tmp_path / "tones.jsonl", rows)
    settings = ["model.freeze=[]", "model.projector.kind=voxtral", "model.projector.stack=50"]
    bases = [own_toy / "encoder", own_toy / "decoder"]
    model = train_voxtral(*bases, manifest, tmp_path, *settings, steps=60).final
    ours = [row["hypothesis"] for row in evaluate(model, manifest)]
    assert ours == [row["target"] for row in rows]
    shardvox("export", model, out := tmp_path / "out", "--format=gguf")
    with runtimes.llama_cpp(out) as transcribe:
        assert transcribe([Path(row["source"]) for row in rows]) == ours
    assert served_as_the_card_says(out, rows[:1]) == ours[:1]


@needs_llama_cpp
def test_llama_cpp_gives_a_tuned_qwen3_asrs_transcripts(speech_llms: dict, tmp_path: Path) -> None:
    # llama.cpp pads to whole seconds, and takes one frame more than transformers does.
    rows = tones(tmp_path, ["open the gate", "你好 world", "the end"], samples=2 * 16000 - 1)
    manifest = write_manifest(tmp_path / "tones.jsonl", rows)
    settings = [f"data.train={manifest}", "model.freeze=[]", "lora.rank=4", "data.language=en"]
    config = speech_llms["qwen3_asr"] / "run.toml"
    model = train(config, tmp_path / "run", *settings, "train.max_steps=100").final
    ours = [row["hypothesis"] for row in evaluate(model, manifest)]
    assert ours == [row["target"] for row in rows]
    shardvox("export", model, out := tmp_path / "out", "--format=gguf")
    assert served_as_the_card_says(out, rows) == ours
