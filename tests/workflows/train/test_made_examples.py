"""Examples of no speech, and lists of hotwords."""

import itertools
import json
import random
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
import torch
import transformers

from tests.support.harness import (
    first_is_quick,
    near,
    refused,
    rows_of,
    shardvox,
    train,
    write_manifest,
)
from tests.support.whisper import Reference
from tools.harness.runs import run_quietly


def examples_of(folder: Path, rows: list[dict], scratch: Path, *settings: str) -> list[dict]:
    manifest = f"data.train={write_manifest(scratch / 'm', rows)}"
    words = ["shardvox-probe", "examples", str(folder / "run.toml"), manifest, *settings]
    return [json.loads(line) for line in run_quietly(words).splitlines()]


@pytest.mark.parametrize(
    ("family", "settings", "answer"),
    [
        ("qwen3_asr", [], "language None<asr_text><|im_end|>"),
        ("qwen3_asr", ["data.language=nl"], "language Dutch<asr_text><|im_end|>"),
        ("fun_asr_nano", [], "/sil<|im_end|>"),
        (
            "turbo",
            ["window.joined_share=0"],
            "<|nospeech|><|transcribe|><|notimestamps|><|endoftext|>",
        ),
        ("turbo", ["window.joined_share=1"], "<|nospeech|><|transcribe|><|0.00|><|endoftext|>"),
        ("english", ["window.joined_share=0"], "<|nospeech|><|endoftext|>"),
    ],
)
def test_each_family_marks_no_speech_in_its_own_way(
    speech_llms: dict, whispers: dict, tmp_path: Path, family: str, settings: list[str], answer: str
) -> None:
    folder = {**speech_llms, **whispers}[family]
    row = {**rows_of(folder / "clips.jsonl")[1], "target": " "}
    (example,) = examples_of(folder, [row], tmp_path, "data.allow_empty=true", *settings)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "model")
    tokens = tokenizer.convert_ids_to_tokens([int(label) for label in example["labels"]])
    assert "".join(tokens).replace("Ġ", " ") == answer


def test_whispers_loss_on_no_speech_is_transformers(whispers: dict, tmp_path: Path) -> None:
    folder = whispers["turbo"]
    row = {**rows_of(folder / "clips.jsonl")[1], "target": ""}
    settings = [f"data.train={write_manifest(tmp_path / 'm', [row])}", "data.allow_empty=true"]
    settings += ["window.whole_share=1", "window.joined_share=0", "model.freeze=[]"]
    run = train(folder / "run.toml", tmp_path / "run", *settings, "train.max_steps=1")
    reference = Reference(folder / "model")

    def ids(names: str) -> torch.Tensor:
        tokens = [f"<|{name}|>" for name in names.split()]
        return torch.tensor([reference.tokenizer.convert_tokens_to_ids(tokens)])

    loss = reference.model(
        reference.inputs(row)["input_features"],
        decoder_input_ids=ids("startoftranscript en transcribe notimestamps"),
        labels=ids("nospeech transcribe notimestamps endoftext"),
    ).loss
    assert run.losses == near([loss.item()])


@pytest.mark.parametrize("family", first_is_quick(["fun_asr_nano", "turbo"]))
def test_a_model_learns_to_write_nothing_and_eval_counts_it(
    speech_llms: dict, whispers: dict, tmp_path: Path, family: str
) -> None:
    folder = {**speech_llms, **whispers}[family]
    soundfile.write(tmp_path / "silence.wav", np.zeros(16000), 16000)
    silence = {"source": str(tmp_path / "silence.wav"), "target": ""}
    manifest = write_manifest(tmp_path / "m", [silence])
    settings = [f"data.train={manifest}", "data.allow_empty=true", "model.freeze=[]"]
    run = train(folder / "run.toml", tmp_path / "run", *settings, "train.max_steps=40")
    words = [run.final, manifest, "data.allow_empty=true", "--against", folder / "model"]
    summary = json.loads(shardvox("eval", *words, "--json").stdout)
    assert summary["no_speech"] == {"utterances": 1, "with_text": 0}
    assert summary["against"]["no_speech"] == {"utterances": 1, "with_text": 1}
    assert shardvox("eval", *words).stdout.startswith("No speech: it wrote text for 0 of 1 ")
    if family == "turbo":
        shardvox("export", run.final, tmp_path / "merged", "--merge")
        assert Reference(tmp_path / "merged").transcribe(silence, max_new_tokens=8) == ""
        assert shardvox("transcribe", tmp_path / "merged", silence["source"]).stdout == "\n"


def test_the_shares_hold_and_a_list_has_the_examples_rare_words_or_none(
    speech_llms: dict, tmp_path: Path
) -> None:
    folder = speech_llms["qwen3_asr"]
    chooser = random.Random(0)
    names = ["".join(chooser.choices("abcdefgh", k=9)).title() for _ in range(600)]
    source = rows_of(folder / "clips.jsonl")[1]["source"]
    rows = [{"source": source, "target": f"Please phone {name}, do."} for name in names]
    rows[0]["hotwords"] = "its own"
    settings = ["augment.no_speech_share=0.25", "augment.hotword_share=0.5"]
    settings += ["augment.hotword_distractors=9", "augment.hotword_respelt_share=0"]
    examples = examples_of(folder, rows, tmp_path, *settings)
    spoken = [example for example in examples if example["text"]]
    assert [example["text"] for example in spoken] == [row["target"] for row in rows]
    assert spoken[0]["hotwords"] == "its own"
    assert 1 - len(spoken) / len(examples) == pytest.approx(0.25, abs=0.02)

    listed = [example for example in examples if example["hotwords"] not in ("", "its own")]
    assert len(listed) / len(examples) == pytest.approx(0.5, abs=0.06)
    assert any(example["text"] == "" for example in listed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "model")
    places = []
    for example in listed:
        words = example["hotwords"].split(", ")
        assert set(words) <= set(names) and len(set(words)) == len(words) <= 10
        assert example["hotwords"] in tokenizer.decode(example["before"])
        if example["text"]:
            places.append(next((i for i, w in enumerate(words) if w in example["text"]), None))
    assert places.count(None) / len(places) == pytest.approx(0.2, abs=0.07)
    assert set(range(6)) <= set(places)


def test_a_word_is_respelt_in_the_list_and_the_transcript_alike(
    speech_llms: dict, tmp_path: Path
) -> None:
    folder = speech_llms["qwen3_asr"]
    source = rows_of(folder / "clips.jsonl")[1]["source"]
    names = ["Z" + "".join(letters) for letters in itertools.permutations("abcdé")]
    rows = [{"source": source, "target": f"Ask {name}, do."} for name in names]
    settings = ["augment.hotword_share=1", "augment.hotword_respelt_share=1"]
    examples = examples_of(folder, rows, tmp_path, *settings, "augment.hotword_distractors=0")
    edits = []
    for name, example in zip(names, examples, strict=True):
        spelling = example["hotwords"] or name
        assert example["text"] == f"Ask {spelling}, do."
        edits.append(round(jiwer.cer(name, spelling) * len(name)))
    assert max(edits) == 1 and np.mean(edits) > 0.6


@pytest.mark.parametrize("text", ["请帮我查一下北京明天的天气", "พรุ่งนี้อากาศที่กรุงเทพเป็นอย่างไรบ้าง"])
def test_without_spaces_a_list_is_still_a_part_of_the_text(
    speech_llms: dict, tmp_path: Path, text: str
) -> None:
    folder = speech_llms["qwen3_asr"]
    source = rows_of(folder / "clips.jsonl")[1]["source"]
    # Some examples draw distractors alone, so the text is tried at several places of the batch.
    settings = ["augment.hotword_share=1", "augment.hotword_distractors=0"]
    settings.append("augment.hotword_respelt_share=0")
    lengths = []
    for place in range(3):
        rows = [{"source": source, "target": target} for target in ["a"] * place + [text]]
        words = examples_of(folder, rows, tmp_path, *settings)[-1]["hotwords"].split(", ")
        assert all(word in text for word in words)
        lengths.append(len("".join(words)))
    assert 0 < max(lengths) < 0.75 * len(text)


def test_hotwords_need_rare_words(speech_llms: dict, tmp_path: Path) -> None:
    folder = speech_llms["qwen3_asr"]
    manifest = write_manifest(tmp_path / "m", rows_of(folder / "short.jsonl") * 2)
    words = [folder / "run.toml", f"data.train={manifest}", "augment.hotword_share=0.5"]
    refused("train", *words, saying="needs rare words", cwd=tmp_path)
