"""Models that other people tuned, against what transformers and PEFT make of them."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from peft import AdaLoraConfig, LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from tests.support import pytorch
from tests.support.families import write_funasr_layout
from tests.support.harness import edit_json, refused, rows_of, shardvox, train, write_manifest
from tests.support.whisper import Reference

BRIEF = "decode.max_tokens_per_second=0"


@pytest.fixture
def whisper(whispers: dict, tmp_path: Path) -> Path:
    """A copy that a test may change."""
    return shutil.copytree(whispers["turbo"] / "model", tmp_path / "model")


@pytest.fixture
def row(whispers: dict) -> dict:
    return rows_of(whispers["turbo"] / "clips.jsonl")[1]


def heard(model: Path, row: dict, *words: str) -> dict:
    return json.loads(shardvox("transcribe", model, row["source"], BRIEF, "--json", *words).stdout)


def probed(model: Path, row: dict, out: Path, *settings: str) -> pytorch.Tensors:
    return pytorch.probe(model, write_manifest(out / "m", [row]), out / "probe", *settings)


def assert_logits_are(reference: Reference, model: Path, row: dict, out: Path) -> None:
    ours = probed(model, row, out, "data.language=en")["logits"]
    assert pytorch.distance(ours, reference.forward([row], "en")["logits"]) < 1e-4


def add_token(model: Path, token: str, like: int, special: bool = False) -> int:
    """Its row is a multiple of another's, so that it wins wherever that one would."""
    reference = Reference(model)
    reference.tokenizer.add_tokens([token], special_tokens=special)
    table = reference.model.resize_token_embeddings(len(reference.tokenizer)).weight.data
    table[-1] = 1.5 * table[like]
    reference.model.save_pretrained(model)
    reference.tokenizer.save_pretrained(model)
    return len(table) - 1


def test_an_added_word_is_trained_and_written(whisper: Path, row: dict, tmp_path: Path) -> None:
    stock = Reference(whisper)
    likeliest = stock.model.generate(**stock.inputs(row), language="en", max_new_tokens=1)[0, -1]
    added = add_token(whisper, "quokka", int(likeliest))
    reference = Reference(whisper)
    ids = reference.model.generate(**reference.inputs(row), language="en", max_new_tokens=8)[0]
    assert added in ids
    expected = reference.tokenizer.decode(ids, skip_special_tokens=True).split()
    assert heard(whisper, row, "data.language=en")["text"].split() == expected
    assert "quokka" in heard(whisper, row, "data.language=en", "decode.timestamps=true")["text"]
    said = {**row, "target": "the quokka sat"}
    assert (
        probed(whisper, said, tmp_path, "data.language=en")["ids"].long().tolist()
        == reference.forward([said], "en")["ids"].tolist()
    )
    refused("export", whisper, tmp_path / "out", "--format=whisper-cpp", saying="quokka")


def test_an_added_tag_is_trained_as_one_token(whisper: Path, row: dict, tmp_path: Path) -> None:
    added = add_token(whisper, "<laugh>", like=5)
    said = {**row, "target": "the <laugh> sat"}
    ids = probed(whisper, said, tmp_path, "data.language=en")["ids"].long().tolist()
    assert added in ids
    assert ids == Reference(whisper).forward([said], "en")["ids"].tolist()


def test_an_added_language_is_told_and_exported(whisper: Path, row: dict, tmp_path: Path) -> None:
    added = add_token(whisper, "<|mdw|>", like=5, special=True)
    assert added in probed(whisper, {**row, "language": "mdw"}, tmp_path)["ids"]
    shardvox("export", whisper, tmp_path / "out", "data.language=mdw")
    ours = heard(tmp_path / "out", row)
    assert ours["language"] == "mdw"
    assert ours["text"] == Reference(tmp_path / "out").transcribe(row, max_new_tokens=8)


@pytest.mark.parametrize("place", ["generation_config.json", "config.json", "config.json alone"])
def test_forced_ids_name_the_language_and_the_task(
    whisper: Path, row: dict, tmp_path: Path, place: str
) -> None:
    tokens = transformers.WhisperTokenizer.from_pretrained(whisper).convert_tokens_to_ids(
        ["<|fi|>", "<|translate|>", "<|notimestamps|>"]
    )
    edit_json(whisper / place.split()[0], forced_decoder_ids=list(enumerate(tokens, 1)))
    if place.endswith("alone"):
        (whisper / "generation_config.json").unlink()
    else:
        assert heard(whisper, row)["text"] == Reference(whisper).transcribe(row, max_new_tokens=8)
    shardvox("export", whisper, tmp_path / "out", "--merge")
    exported = json.loads((tmp_path / "out/generation_config.json").read_text())
    assert (exported["language"], exported["task"]) == ("fi", "translate")
    assert heard(whisper, row)["text"] == Reference(tmp_path / "out").transcribe(
        row, max_new_tokens=8
    )


def force(whisper: Path, *tokens: str) -> None:
    ids = transformers.WhisperTokenizer.from_pretrained(whisper).convert_tokens_to_ids(list(tokens))
    edit_json(whisper / "generation_config.json", forced_decoder_ids=list(enumerate(ids, 1)))


def stored_settings(model: Path) -> dict:
    return json.loads((model / "model.json").read_text())["settings"]


def config_without_language(whispers: dict, folder: Path, rows: list[dict]) -> Path:
    write_manifest(folder / "clips.jsonl", rows)
    text = (whispers["turbo"] / "run.toml").read_text().replace(', language = "en"', "")
    (folder / "run.toml").write_text(text)
    return folder / "run.toml"


def test_forced_ids_are_not_for_training_or_a_tuned_model(
    whispers: dict, whisper: Path, row: dict, tmp_path: Path
) -> None:
    detected = heard(whisper, row)
    assert detected["language"] != "fi"
    force(whisper, "<|fi|>", "<|translate|>")
    config = config_without_language(whispers, tmp_path, [row])
    refused("train", config, f"output_dir={tmp_path / 'refused'}", saying="set data.language")
    config_without_language(
        whispers, tmp_path, [{**row, "language": code} for code in ("en", "de")]
    )
    run = train(config, tmp_path / "run", "train.max_steps=0", "lora.rank=2", "data.batch_size=2")
    assert not {"data.language", "model.task"} & stored_settings(run.final).keys()
    assert heard(run.final, row) == detected
    manifest = write_manifest(tmp_path / "m", [row])
    for first in (run.final, whispers["turbo"] / "model"):
        assert compared(first, whisper, manifest) == (detected["text"], detected["text"])


def compared(first: Path, other: Path, manifest: Path) -> tuple[str, str]:
    out = manifest.with_name(f"{first.parent.name}-{other.parent.name}.jsonl")
    shardvox("eval", first, manifest, f"--against={other}", f"--hypotheses={out}", BRIEF)
    line = json.loads(out.read_text())
    return line["hypothesis"], line["other_hypothesis"]


def test_a_comparison_gives_a_base_the_tuned_models_language(
    whispers: dict, whisper: Path, row: dict, tmp_path: Path
) -> None:
    force(whisper, "<|fi|>", "<|transcribe|>")
    texts = {code: heard(whisper, row, f"data.language={code}")["text"] for code in ("de", "fi")}
    assert texts["de"] != texts["fi"]
    config, untrained = whispers["turbo"] / "run.toml", ["train.max_steps=0", "lora.rank=2"]
    german, finnish = (
        train(config, tmp_path / code, f"data.language={code}", *untrained).final for code in texts
    )
    manifest = write_manifest(tmp_path / "m", [row])
    assert compared(german, whisper, manifest) == (texts["de"], texts["de"])
    assert compared(whisper, german, manifest) == (texts["de"], texts["de"])
    assert compared(german, finnish, manifest) == (texts["de"], texts["fi"])
    log = shardvox("eval", german, manifest, f"--against={finnish}", BRIEF).stderr
    assert 'its own data.language: "de" and "fi"' in log


def test_a_forced_token_with_a_long_name_is_a_language(
    whisper: Path, row: dict, tmp_path: Path
) -> None:
    added = add_token(whisper, "<|mboshi|>", like=5, special=True)
    force(whisper, "<|mboshi|>", "<|transcribe|>", "<|notimestamps|>")
    assert added in probed(whisper, row, tmp_path)["ids"]
    assert heard(whisper, row)["language"] == "mboshi"
    force(whisper, "he")
    refused("transcribe", whisper, row["source"], saying="neither a language nor a task")
    assert heard(whisper, row, "data.language=de")["language"] == "de"


def test_an_export_drops_generation_settings_that_scoring_did_not_use(
    whisper: Path, row: dict, tmp_path: Path
) -> None:
    unused = {"return_timestamps": True, "max_new_tokens": 3, "min_length": 9, "min_new_tokens": 2}
    unused |= {"bad_words_ids": [[5]], "sequence_bias": [[[5], 99.0]]}
    edit_json(whisper / "generation_config.json", **unused)
    shardvox("export", whisper, out := tmp_path / "out", "data.language=en")
    assert not unused.keys() & json.loads((out / "generation_config.json").read_text()).keys()
    assert heard(out, row)["text"] == Reference(out).transcribe(row, max_new_tokens=8)


def test_a_borrowed_tokenizer_must_name_the_added_rows(
    whispers: dict, whisper: Path, row: dict
) -> None:
    add_token(whisper, "quokka", like=5)
    for file in whisper.glob("tokenizer*"):
        file.unlink()
    edit_json(whisper / "config.json", _name_or_path=str(lender := whispers["turbo"] / "model"))
    assert str(lender) in refused("transcribe", whisper, row["source"], saying="would be lost")


@pytest.mark.parametrize("lender", ["the folder above", "its base"])
def test_a_trainers_checkpoint_borrows_a_tokenizer(
    whisper: Path, row: dict, tmp_path: Path, lender: str
) -> None:
    expected = heard(whisper, row)
    checkpoint = (whisper if lender == "the folder above" else tmp_path) / "checkpoint-70"
    checkpoint.mkdir()
    for name in ("model.safetensors", "config.json", "generation_config.json"):
        shutil.copy(whisper / name, checkpoint)
    if lender == "its base":
        refused("transcribe", checkpoint, row["source"], saying="Copy the tokenizer's files")
        edit_json(checkpoint / "config.json", _name_or_path=str(whisper))
    assert heard(checkpoint, row) == expected
    log = shardvox("transcribe", checkpoint, row["source"], BRIEF).stderr
    assert f"that of {whisper} is used" in log
    shardvox("export", checkpoint, tmp_path / "out")
    assert_logits_are(Reference(tmp_path / "out"), checkpoint, row, tmp_path)


def save_adapter(whisper: Path, to: Path, **options: object) -> Reference:
    reference = Reference(whisper)
    config = LoraConfig(r=2, target_modules=["q_proj", "fc1"], init_lora_weights=False, **options)
    adapted = get_peft_model(reference.model, config)
    for name, weight in adapted.named_parameters():
        if "modules_to_save" in name:
            weight.data += 0.1 * torch.randn_like(weight)
    adapted.save_pretrained(to)
    return reference


@pytest.mark.parametrize("place", ["alone", "beside the weights", "with its own head"])
def test_an_adapter_is_a_model(
    whispers: dict, whisper: Path, row: dict, tmp_path: Path, place: str
) -> None:
    folder = whisper if place == "beside the weights" else tmp_path / "adapter"
    reference = save_adapter(
        whisper, folder, modules_to_save=["proj_out"] if "head" in place else None
    )
    assert_logits_are(reference, folder, row, tmp_path)
    run = train(
        whispers["turbo"] / "run.toml",
        tmp_path / "run",
        f"model.pretrained={folder}",
        "train.max_steps=0",
    )
    assert_logits_are(reference, run.final, row, tmp_path)
    shardvox("train", run.folder / "config.toml")
    shardvox("export", run.final, tmp_path / "out", "--merge")
    assert_logits_are(Reference(tmp_path / "out"), folder, row, tmp_path)


def test_an_adapter_with_added_tokens_is_refused(whisper: Path, row: dict, tmp_path: Path) -> None:
    reference = save_adapter(whisper, adapter := tmp_path / "adapter")
    reference.tokenizer.save_pretrained(adapter)
    assert_logits_are(reference, adapter, row, tmp_path)
    reference.tokenizer.add_tokens(["quokka"])
    reference.tokenizer.save_pretrained(adapter)
    assert "quokka" in refused("transcribe", adapter, row["source"], saying="merge_and_unload")


def test_the_card_names_an_outside_adapter_and_its_licence(whisper: Path, tmp_path: Path) -> None:
    save_adapter(whisper, adapter := tmp_path / "theirs")
    (whisper / "README.md").write_text("---\nlicense: mit\n---\n")
    (adapter / "README.md").write_text("---\nlicense: gemma\n---\n")
    shardvox("export", adapter, out := tmp_path / "out", "--merge")
    card = (out / "README.md").read_text()
    assert re.search(r"`adapter`: the folder theirs, .* under the licence gemma", card)
    assert 'license: "other"' in card
    assert str(tmp_path) not in card + (out / "shardvox/model.json").read_text()


def test_an_adapter_that_cannot_be_used_says_what_to_do(
    whisper: Path, row: dict, tmp_path: Path
) -> None:
    config = AdaLoraConfig(init_r=4, target_r=2, total_step=10, target_modules=["q_proj"])
    get_peft_model(Reference(whisper).model, config).save_pretrained(tmp_path / "adalora")
    assert "ADALORA" in refused(
        "transcribe", tmp_path / "adalora", row["source"], saying="merge_and_unload"
    )
    edit_json(tmp_path / "adalora/adapter_config.json", base_model_name_or_path="/gone/model")
    refused("transcribe", tmp_path / "adalora", row["source"], saying="/gone/model")


@pytest.mark.parametrize("change", ["trained", "scaled"])
def test_an_exports_adapter_counts_as_it_now_is(
    whispers: dict, row: dict, tmp_path: Path, change: str
) -> None:
    settings = ["lora.rank=2", "model.freeze=*"]
    run = train(whispers["turbo"] / "run.toml", tmp_path / "run", *settings)
    shardvox("export", run.final, out := tmp_path / "out")
    if change == "trained":
        weights = load_file(out / "adapter_model.safetensors")
        save_file(
            {name: 3 * weight for name, weight in weights.items()},
            out / "adapter_model.safetensors",
        )
    else:
        edit_json(out / "adapter_config.json", lora_alpha=50)
    assert_logits_are(Reference(out), out, row, tmp_path)


def test_a_stored_head_is_used_under_a_config_that_ties_it(
    whispers: dict, whisper: Path, row: dict, tmp_path: Path
) -> None:
    weights = load_file(whisper / "model.safetensors")
    weights["proj_out.weight"] = weights["model.decoder.embed_tokens.weight"].flip(0).clone()
    save_file(weights, whisper / "model.safetensors", {"format": "pt"})
    assert_logits_are(Reference(whisper), whisper, row, tmp_path)
    config = whispers["turbo"] / "run.toml"
    run = train(
        config, tmp_path / "run", f"model.pretrained={whisper}", "train.max_steps=0", "lora.rank=2"
    )
    assert_logits_are(Reference(whisper), run.final, row, tmp_path)
    refused(
        "prepare", config, f"model.init={whisper / 'model.safetensors'}", saying="model.untie_head"
    )


@pytest.mark.parametrize(
    ("rows", "stop"),
    [("alike", "<|endoftext|>"), ("zero", "<|endoftext|>"), ("trained", "<|im_end|>")],
)
def test_a_base_llm_stops_with_a_token_that_it_has_learnt(
    own_toy: Path, tmp_path: Path, rows: str, stop: str
) -> None:
    tokenizer = Tokenizer.from_file(str(own_toy / "decoder/tokenizer.json"))
    first = tokenizer.get_vocab_size()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(own_toy / "decoder/tokenizer.json"))
    weights = load_file(own_toy / "decoder/model.safetensors")
    table = weights["model.embed_tokens.weight"]
    if rows != "trained":
        table[first + 1] = table[first] * (rows == "alike")
    save_file(weights, own_toy / "decoder/model.safetensors")
    run = train(own_toy / "lora.toml", tmp_path / "run", "model.prompt=chatml", "train.max_steps=0")
    assert stored_settings(run.final)["model.stop_token"] == stop

    # Earlier releases took the prompt's token, whatever its row.
    config, earlier = own_toy / "lora.toml", tmp_path / "earlier"
    train(
        config, earlier, "model.prompt=chatml", "train.max_steps=1", "model.stop_token=<|im_end|>"
    )
    resumed = train(config, earlier, "model.prompt=chatml", "train.max_steps=2")
    assert len(resumed.steps) == 2
    assert stored_settings(resumed.final)["model.stop_token"] == "<|im_end|>"


@pytest.mark.parametrize("has_spellings", [False, True])
def test_an_earlier_model_inherits_whisper_english_only_with_spellings(
    own_toy: Path, tmp_path: Path, has_spellings: bool
) -> None:
    run = train(own_toy / "lora.toml", tmp_path / "run", "train.max_steps=0")
    description = json.loads((run.final / "model.json").read_text())
    del description["serving"]
    description["history"]["settings"]["score.normalize"] = ["whisper_english"]
    (run.final / "model.json").write_text(json.dumps(description))
    if has_spellings:
        (own_toy / "encoder/normalizer.json").write_text('{"colour": "color"}')
    manifest = write_manifest(tmp_path / "m", rows_of(own_toy / "train.jsonl")[:1])
    summary = json.loads(shardvox("eval", run.final, manifest, BRIEF, "--json").stdout)
    assert ("whisper_english" in summary["settings"]["score.normalize"]) == has_spellings


def test_funasrs_own_adapters_are_applied_as_its_config_says(
    speech_llms: dict, tmp_path: Path
) -> None:
    folder = speech_llms["fun_asr_nano"]
    weights = write_funasr_layout(folder, adapted := tmp_path / "adapted")
    merged = dict(weights)
    for name in [
        name for name in weights if name.startswith("llm.") and name.endswith("v_proj.weight")
    ]:
        down, up = (
            torch.randn(3, weights[name].size(1)),
            0.1 * torch.randn(weights[name].size(0), 3),
        )
        weights |= {name.replace("weight", "lora_A"): down, name.replace("weight", "lora_B"): up}
        merged[name] = weights[name] + 7 / 3 * up @ down
    shutil.copytree(adapted, tmp_path / "merged")
    torch.save({"state_dict": merged}, tmp_path / "merged/model.pt")
    torch.save({"state_dict": weights}, adapted / "model.pt")
    lora = "llm_conf:\n  use_lora: true\n  lora_conf: {r: 3, lora_alpha: 7}\n"
    (adapted / "config.yaml").write_text(
        (adapted / "config.yaml").read_text().replace("llm_conf:\n", lora)
    )
    logits = [
        probed(model, rows_of(folder / "clips.jsonl")[1], tmp_path)["logits"].clone()
        for model in (adapted, tmp_path / "merged")
    ]
    assert pytorch.distance(*logits) < 1e-4


@pytest.mark.parametrize(
    ("files", "runtime"),
    [
        (["config.json", "model.bin", "vocabulary.json"], "CTranslate2"),
        (["ggml-small.bin"], "whisper.cpp"),
        (["config.json", "encoder_model.onnx"], "ONNX"),
        (["config.json", "weights.npz"], "MLX"),
    ],
)
def test_a_converted_model_is_refused_by_name(
    row: dict, tmp_path: Path, files: list[str], runtime: str
) -> None:
    for name in files:
        (tmp_path / name).write_text("{}")
    assert "transformers model" in refused("transcribe", tmp_path, row["source"], saying=runtime)
