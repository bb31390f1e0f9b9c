from pathlib import Path

import pytest

from tests.support.audio_lms import AUDIO_LMS
from tests.support.composed import Composed
from tests.support.dry_gpu import DryGpu
from tools.harness import filler, qwen3_asr


@pytest.fixture
def gpu(tmp_path: Path) -> DryGpu:
    return DryGpu(tmp_path)


@pytest.fixture(scope="session")
def families(
    toy: Path,
    speech_llms: dict,
    whispers: dict,
    encoders: dict,
    tmp_path_factory: pytest.TempPathFactory,
) -> dict[str, tuple[Path, Path]]:
    """A config and a manifest for each. Qwen3-ASR has the real head sizes."""
    qwen = qwen3_asr.describe("small", tmp_path_factory.mktemp("qwen"))
    filler.write_weights(qwen, zeros=False)
    filler.write_corpus(qwen, list(zip((0.3, 1.0, 2.5, 9.0, 4.2), qwen3_asr.SENTENCES)))
    nano = speech_llms["fun_asr_nano"]
    composed = {
        name: Composed(encoders[name], projector, toy, tmp_path_factory.mktemp(name)).config
        for name, projector in (("wav2vec2", "osum"), ("hubert", "transformer"), ("wavlm", "stack"))
    }
    return {
        **{name: (config, nano / "short.jsonl") for name, config in composed.items()},
        **{name: (speech_llms[name] / "run.toml", nano / "short.jsonl") for name in AUDIO_LMS},
        "composed": (toy / "full.toml", toy / "held.jsonl"),
        "qwen3_asr": (qwen / "run.toml", qwen / "train.jsonl"),
        "fun_asr_nano": (nano / "run.toml", nano / "short.jsonl"),
        "whisper": (whispers["turbo"] / "run.toml", whispers["turbo"] / "clips.jsonl"),
    }


@pytest.fixture(scope="session")
def full_size(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return filler.fill(qwen3_asr.describe("0.6B", tmp_path_factory.mktemp("0.6B")), zeros=True)
