"""An export is the model that was scored, and its card says only what is true of it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file, save_file

from tests.support.families import Reference, write_funasr_layout
from tests.support.harness import (
    Run,
    edit_json,
    first_is_quick,
    refused,
    rows_of,
    shardvox,
    train,
    write_manifest,
)
from tests.support.served import train_voxtral

# A card's code does not end a loop early.
SERVING = ["decode.max_tokens_per_second=3", "decode.max_repeats=0"]
REQUESTS = {
    "whisper": ["data.language=fi", "model.task=translate", "model.no_speech=true"],
    "qwen3_asr": ["data.language=de"],
    "fun_asr_nano": ["data.language=ja", "decode.beams=2"],
    "voxtral": ["data.language=fr"],
    "qwen2_audio": ['model.prompt=<|audio_bos|>{audio}<|audio_eos|>Write ```it``` "down":'],
}


def transcripts_of_eval(model: Path, manifest: Path, out: Path) -> list[str]:
    shardvox("eval", model, manifest, f"--hypotheses={out}")
    return [json.loads(line)["hypothesis"] for line in out.read_text().splitlines()]


def run_card(export: Path, recording: str) -> str:
    """What the card's own code prints, in a process of its own."""
    ((language, code),) = re.findall(r"^```(python|sh)\n(.*?)^```", card_of(export), re.S | re.M)
    words = ["-c", code, export] if language == "python" else code.split()[1:-1]
    result = subprocess.run(
        [sys.executable, *words, recording], cwd=export, capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip("\n")


def card_of(export: Path) -> str:
    return (export / "README.md").read_text()


def front_matter_of(export: Path) -> dict:
    return yaml.safe_load(card_of(export).split("---\n")[1])


@pytest.mark.parametrize(
    ("family", "flags"),
    first_is_quick([(family, flags) for family in REQUESTS for flags in ([], ["--merge"])]),
)
def test_the_code_on_the_card_gives_evals_transcript(
    speech_llms: dict, whispers: dict, tmp_path: Path, family: str, flags: list[str]
) -> None:
    folder = {**speech_llms, "whisper": whispers["turbo"]}[family]
    base = shutil.copytree(folder / "model", tmp_path / "base")
    edit_json(base / "generation_config.json", do_sample=True, repetition_penalty=5.0)
    row = rows_of(folder / "clips.jsonl")[2]
    manifest = write_manifest(tmp_path / "m", [row])
    settings = [
        f"model.pretrained={base}",
        f"data.train={manifest}",
        "lora.rank=4",
        "model.freeze=*",
    ]
    run = train(folder / "run.toml", tmp_path / "run", *settings, *SERVING, *REQUESTS[family])
    shardvox("export", run.final, out := tmp_path / "out", *flags)
    (expected,) = transcripts_of_eval(run.final, manifest, tmp_path / "h.jsonl")
    assert expected
    assert run_card(out, row["source"]) == expected
    assert front_matter_of(out)["library_name"] == ("transformers" if flags else "peft")


@pytest.mark.parametrize("kind", first_is_quick(["adapters", "merged", "voxtral"]))
def test_the_code_on_a_composed_models_card_does_too(toy: Path, tmp_path: Path, kind: str) -> None:
    row = rows_of(toy / "held.jsonl")[0]
    manifest = write_manifest(tmp_path / "m", [row])
    if kind == "voxtral":
        run = train_voxtral(toy / "encoder", toy / "decoder", manifest, tmp_path, *SERVING, steps=3)
    else:
        run = train(
            toy / "lora.toml",
            tmp_path / "run",
            f"data.train={manifest}",
            "train.max_steps=3",
            *SERVING,
        )
    shardvox("export", run.final, out := tmp_path / "out", *["--merge"] * (kind == "merged"))
    assert [run_card(out, row["source"])] == transcripts_of_eval(
        run.final, manifest, tmp_path / "h.jsonl"
    )


def test_a_plain_load_keeps_what_a_16_bit_base_has_learnt(
    speech_llms: dict, tmp_path: Path
) -> None:
    folder = speech_llms["qwen3_asr"]
    base = shutil.copytree(folder / "model", tmp_path / "base")
    Reference("qwen3_asr", base).model.bfloat16().save_pretrained(base)
    run = train(folder / "run.toml", tmp_path / "run", f"model.pretrained={base}", "lora.rank=2")
    for flags, dtype in (([], torch.float32), (["--round"], torch.bfloat16)):
        shardvox("export", run.final, out := tmp_path / str(dtype), "--merge", *flags)
        model = transformers.Qwen3ASRForConditionalGeneration.from_pretrained(out)
        assert {weight.dtype for weight in model.parameters()} == {dtype}


def test_an_export_has_the_files_that_its_base_lacked(
    whispers: dict, speech_llms: dict, tmp_path: Path
) -> None:
    whisper = shutil.copytree(whispers["turbo"] / "model", tmp_path / "whisper")
    stock = transformers.WhisperTokenizer.from_pretrained(whisper)
    stock.backend_tokenizer.model.save(str(whisper))
    added = json.loads((whisper / "tokenizer.json").read_text())["added_tokens"]
    edit_json(
        whisper / "tokenizer_config.json",
        added_tokens_decoder={each.pop("id"): each for each in added},
    )
    features = json.loads((whisper / "preprocessor_config.json").read_text())
    (whisper / "processor_config.json").write_text(json.dumps({"feature_extractor": features}))
    for name in ("tokenizer.json", "preprocessor_config.json"):
        (whisper / name).unlink()
    shardvox("export", whisper, out := tmp_path / "out", "--merge")
    text = "<|nl|> the héron <|1.20|>"
    written = transformers.PreTrainedTokenizerFast(tokenizer_file=str(out / "tokenizer.json"))
    assert written.encode(text) == stock.encode(text, add_special_tokens=False)
    assert json.loads((out / "preprocessor_config.json").read_text())["feature_size"] == 128

    qwen = shutil.copytree(speech_llms["qwen3_asr"] / "model", tmp_path / "qwen")
    (qwen / "processor_config.json").unlink()
    shardvox("export", qwen, tmp_path / "whole", "--merge")
    assert isinstance(
        transformers.AutoProcessor.from_pretrained(tmp_path / "whole"),
        transformers.Qwen3ASRProcessor,
    )


def test_fun_asr_nano_is_not_exported_for_the_other_front_end(
    speech_llms: dict, tmp_path: Path
) -> None:
    folder, out = speech_llms["fun_asr_nano"], tmp_path / "out"
    write_funasr_layout(folder, own := tmp_path / "own")
    refused("export", folder / "model", out, "--funasr", saying="model.front_end=funasr")
    refused("export", folder / "model", out, "model.front_end=funasr", saying="--format funasr")
    refused("export", own, out, "model.front_end=transformers", saying="model.front_end=funasr")
    run = train(folder / "run.toml", tmp_path / "run", f"model.pretrained={own}", "lora.rank=2")
    shardvox("export", run.final, out)
    assert (out / "model.pt").exists()
    assert not (out / "adapter_config.json").exists()


@pytest.fixture(scope="module")
def scored(speech_llms: dict, tmp_path_factory: pytest.TempPathFactory) -> Run:
    """From a base with a card and licence files."""
    folder, own = speech_llms["voxtral"], tmp_path_factory.mktemp("scored")
    base = shutil.copytree(folder / "model", own / "base")
    (base / "README.md").write_bytes(
        b"---\r\nlanguage:\r\n- en\r\nlicense: apache-2.0\r\n---\r\n# A base\r\n"
    )
    for name in ("LICENSE.txt", "NOTICE"):
        (base / name).write_text("terms\n")
    valid = write_manifest(own / "valid.jsonl", rows_of(folder / "clips.jsonl")[3:4])
    settings = [
        f"model.pretrained={base}",
        f"data.valid={valid}",
        "valid.decode=true",
        "lora.rank=2",
    ]
    return train(
        folder / "run.toml",
        own / "run",
        *settings,
        "data.language=Dutch",
        "score.normalize=lowercase",
        *SERVING,
    )


def test_a_card_has_the_licence_the_language_and_the_prompt(scored: Run, tmp_path: Path) -> None:
    shardvox("export", scored.final, out := tmp_path / "out")
    front = front_matter_of(out)
    assert (front["license"], front["language"]) == ("apache-2.0", ["nl"])
    assert {"LICENSE.txt", "NOTICE"} <= {file.name for file in out.iterdir()}
    assert "[/INST]" in card_of(out).split("## Scores")[0]
    assert "| This one |" in card_of(out)


@pytest.mark.parametrize(
    "change", ["data.language=de", "decode.beams=2", "model.quantize=int8", "--round"]
)
def test_a_card_has_no_score_of_another_model(scored: Run, tmp_path: Path, change: str) -> None:
    shardvox("export", scored.final, out := tmp_path / "out", "--merge", change)
    assert "| This one |" not in card_of(out)
    assert front_matter_of(out)["language"] == (["de"] if "language" in change else ["nl"])


def test_two_blends_add_up(scored: Run, tmp_path: Path) -> None:
    shardvox("export", scored.final, tmp_path / "half", "--blend=0.5")
    shardvox("export", tmp_path / "half", tmp_path / "more", "--blend=0.5")
    assert "moved 0.75 of the way" in card_of(tmp_path / "more")


def test_eval_repeats_the_runs_own_score_from_any_form_of_the_model(
    scored: Run, tmp_path: Path
) -> None:
    shardvox("export", scored.final, tmp_path / "out", "--merge")
    for model in (scored.final, scored.checkpoint(4), tmp_path / "out"):
        summary = json.loads(
            shardvox("eval", model, scored.folder.parent / "valid.jsonl", "--json").stdout
        )
        assert summary["cer"] == scored.summary["after"]["valid"]["cer"]
        assert summary["settings"]["score.normalize"] == ["lowercase"]
        assert summary["settings"]["decode.max_tokens_per_second"] == 3


def hypotheses_against(
    first: Path, other: Path, manifest: Path, out: Path, *settings: str
) -> tuple[list, list]:
    shardvox("eval", first, manifest, f"--against={other}", f"--hypotheses={out}", *settings)
    lines = [json.loads(line) for line in out.read_text().splitlines()]
    return [line["hypothesis"] for line in lines], [line["other_hypothesis"] for line in lines]


def test_a_comparison_asks_both_models_alike(whispers: dict, tmp_path: Path) -> None:
    folder = whispers["turbo"]
    untrained = ["train.max_steps=0", "model.freeze=[]", *REQUESTS["whisper"], *SERVING]
    run = train(folder / "run.toml", tmp_path / "run", *untrained)
    manifest = write_manifest(tmp_path / "m", rows_of(folder / "clips.jsonl")[:3])
    told, stock = hypotheses_against(run.final, folder / "model", manifest, tmp_path / "a.jsonl")
    assert told == stock
    unasked = tmp_path / "unasked.jsonl"
    shardvox("eval", folder / "model", manifest, f"--hypotheses={unasked}", *SERVING)
    assert told != [json.loads(line)["hypothesis"] for line in unasked.read_text().splitlines()]
    assert hypotheses_against(
        folder / "model", run.final, manifest, tmp_path / "b.jsonl", *SERVING
    ) == (told, told)


def test_a_moved_base_does_not_replace_the_model_that_is_compared(
    whispers: dict, tmp_path: Path
) -> None:
    folder = whispers["turbo"]
    moved, other = (
        shutil.copytree(folder / "model", tmp_path / name) for name in ("moved", "other")
    )
    weights = load_file(other / "model.safetensors")
    save_file(
        {name: weight.flip(0).clone() for name, weight in weights.items()},
        other / "model.safetensors",
    )
    run = train(folder / "run.toml", tmp_path / "run", "lora.rank=2", "model.freeze=*", *SERVING)
    manifest = write_manifest(tmp_path / "m", rows_of(folder / "clips.jsonl")[:2])
    expected = hypotheses_against(run.final, other, manifest, tmp_path / "a.jsonl")
    assert expected[0] != expected[1]
    assert (
        hypotheses_against(
            run.final, other, manifest, tmp_path / "b.jsonl", f"model.pretrained={moved}"
        )
        == expected
    )
