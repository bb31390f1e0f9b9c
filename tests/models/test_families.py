"""Qwen3-ASR and Fun-ASR-Nano, against transformers."""

import json
from pathlib import Path

import pytest
import soundfile
import torch
from safetensors.torch import load_file, save_file

from tests.support import pytorch
from tests.support.families import FAMILIES, Reference, as_funasr, our_name, write_funasr_layout
from tests.support.harness import near, refused, rows_of, shardvox, train, write_manifest


def assert_same(ours: dict, theirs: dict) -> None:
    assert ours["ids"].tolist() == theirs["ids"].tolist()
    for name in ("features", "logits"):
        assert pytorch.distance(ours[name], theirs[name]) < 1e-4, name


@pytest.mark.parametrize("kind", FAMILIES)
def test_features_tokens_and_logits_alone_and_batched(
    speech_llms: dict, tmp_path: Path, kind: str
) -> None:
    model = speech_llms[kind] / "model"
    rows = rows_of(speech_llms[kind] / "clips.jsonl")
    rows[2]["prompt"] = "\nthe gate"
    reference = Reference(kind, model)
    for some in (rows, *([row] for row in rows)):
        assert_same(
            pytorch.probe(model, write_manifest(tmp_path / "m", some), tmp_path / "out"),
            reference.forward(some),
        )


@pytest.mark.parametrize("kind", FAMILIES)
def test_gradients_and_the_curve_at_any_stage(speech_llms: dict, tmp_path: Path, kind: str) -> None:
    folder = speech_llms[kind]
    reference, rows = Reference(kind, folder / "model"), rows_of(folder / "clips.jsonl")
    optimizer = torch.optim.AdamW(reference.model.parameters(), 3e-3, eps=1e-5, weight_decay=0)
    losses, first = [], {}
    for _ in range(4):
        optimizer.zero_grad()
        (loss := reference.loss(rows)).backward()
        first = first or {
            our_name(k): v.grad.clone() for k, v in reference.model.named_parameters()
        }
        optimizer.step()
        losses.append(loss.item())
    settings = [
        f"data.train={folder / 'clips.jsonl'}",
        "model.freeze=[]",
        "checkpoint.every_steps=1",
        "checkpoint.keep_last=4",
    ]
    for stage, ranks in ((0, 1), (0, 3), (3, 1), (3, 3)):
        run = train(
            folder / "run.toml",
            tmp_path / f"{stage}{ranks}",
            *settings,
            f"zero.stage={stage}",
            ranks=ranks,
        )
        assert run.losses == near(losses)
    means = pytorch.read_checkpoint(run.checkpoint(1), "mean")
    assert set(means) == set(first)
    for name, gradient in first.items():
        if not name.endswith("k_proj.bias"):  # the softmax makes its gradient zero
            assert pytorch.distance(10 * means[name], gradient) < 1e-4, name
    lean = ["train.precision=bf16", "train.recompute=true", "zero.stage=3"]
    assert train(folder / "run.toml", tmp_path / "bf16", *settings, *lean).losses == near(
        losses, 0.05
    )


@pytest.mark.parametrize("kind", FAMILIES)
def test_the_untuned_model_decodes_as_in_transformers(speech_llms: dict, kind: str) -> None:
    model, rows = speech_llms[kind] / "model", rows_of(speech_llms[kind] / "clips.jsonl")[:4]
    reference = Reference(kind, model)
    words = [
        "transcribe",
        model,
        *(row["source"] for row in rows),
        "decode.max_tokens_per_second=0",
        "data.language=en",
    ]
    lead = "language English<asr_text>" if reference.qwen else ""
    for row in [] if reference.qwen else rows:
        row["instruction"] = "语音转写成英文："
    for beams in (1, 3):
        lines = shardvox(*words, f"decode.beams={beams}", "--json").stdout.split("\n")[:-1]
        expected = [
            reference.transcribe(row, 8, lead, num_beams=beams, early_stopping=beams > 1)
            for row in rows
        ]
        assert ["".join(json.loads(line)["text"].split()) for line in lines] == [
            "".join(text.split()) for text in expected
        ]


def test_a_language_prefix_is_understood_never_doubled_and_never_scored(
    speech_llms: dict, tmp_path: Path
) -> None:
    folder = speech_llms["qwen3_asr"]
    rows = rows_of(folder / "short.jsonl")
    prefixed = write_manifest(
        tmp_path / "m",
        [
            {"audio": row["source"], "text": f"language English<asr_text>{row['target']}"}
            for row in rows
        ],
    )
    assert_same(
        pytorch.probe(folder / "model", prefixed, tmp_path / "out"),
        Reference("qwen3_asr", folder / "model").forward(rows, "English"),
    )
    learn = ["model.freeze=[]", "train.max_steps=60"]
    run = train(folder / "run.toml", tmp_path / "a", f"data.train={prefixed}", *learn)
    for index, data in enumerate((prefixed, folder / "short.jsonl")):
        assert (
            train(
                folder / "run.toml",
                tmp_path / f"{index}",
                f"data.train={data}",
                "data.language=english",
                learn[0],
            ).losses
            == run.losses[:4]
        )
    scores = json.loads(shardvox("eval", run.final, prefixed, "--json").stdout)
    assert (scores["wer"], scores["words"]) == (0, 8)
    assert (
        json.loads(shardvox("transcribe", run.final, rows[0]["source"], "--json").stdout)[
            "language"
        ]
        == "English"
    )


def test_qwens_own_layout_gives_the_same_and_is_exported_as_it_came(
    speech_llms: dict, tmp_path: Path
) -> None:
    folder = speech_llms["qwen3_asr"]
    (own := tmp_path / "model").mkdir()
    renames = {
        "model.multi_modal_projector.linear_": "audio_tower.proj",
        "model.audio_tower": "audio_tower",
        "model.language_model": "model",
    }
    weights = {}
    for name, tensor in load_file(folder / "model/model.safetensors").items():
        start = next(start for start in renames if name.startswith(start))
        weights["thinker." + name.replace(start, renames[start])] = tensor
    weights["thinker.lm_head.weight"] = weights["thinker.model.embed_tokens.weight"].clone()
    save_file(weights, own / "model.safetensors")
    config = json.loads((folder / "model/config.json").read_text())
    theta = config["text_config"].pop("rope_parameters")["rope_theta"]
    config["text_config"].update(
        rope_theta=theta,
        rope_scaling={"rope_type": "default", "mrope_section": [4, 2, 2], "interleaved": True},
    )
    (own / "config.json").write_text(
        json.dumps({"model_type": "qwen3_asr", "thinker_config": config})
    )
    tokenizer = json.loads((folder / "model/tokenizer.json").read_text())
    (own / "vocab.json").write_text(json.dumps(tokenizer["model"]["vocab"]))
    (own / "merges.txt").write_text(
        "#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in tokenizer["model"]["merges"])
    )
    added = {token.pop("id"): token for token in tokenizer["added_tokens"]}
    (own / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added})
    )

    run = train(folder / "run.toml", tmp_path / "a", f"model.pretrained={own}", "lora.rank=2")
    assert run.losses == train(folder / "run.toml", tmp_path / "b", "lora.rank=2").losses
    shardvox("export", run.final, tmp_path / "out", "--merge")
    assert set(load_file(tmp_path / "out/model.safetensors")) == set(weights)
    assert {path.name for path in own.iterdir()} < {
        path.name for path in (tmp_path / "out").iterdir()
    }


def test_funasrs_own_layout_runs_as_funasr_does_and_goes_back_to_it(
    speech_llms: dict, tmp_path: Path
) -> None:
    folder = speech_llms["fun_asr_nano"]
    weights = write_funasr_layout(folder, own := tmp_path / "model")

    # FunASR scales the samples to 16 bits, and passes on the first eighth of the adaptor's rows.
    reference, row = Reference("fun_asr_nano", folder / "model"), rows_of(folder / "clips.jsonl")[3]
    ours = pytorch.probe(own, write_manifest(tmp_path / "m", [row]), tmp_path / "probe")
    features = reference.processor.feature_extractor(
        32768 * soundfile.read(row["source"], dtype="float32")[0]
    )
    audio = reference.model.model.get_audio_features(**features).pooler_output
    embedded = reference.model.get_input_embeddings()(ours["ids"].long().clamp(0)).detach()
    embedded[ours["ids"] < 0] = audio[: (len(audio) + 7) // 8]
    logits = reference.model(inputs_embeds=embedded[None]).logits[0, -len(ours["logits"]) - 1 : -1]
    assert pytorch.distance(ours["logits"], logits) < 1e-4

    settings = ["lora.targets=q_proj,encoder.v_proj", "model.front_end=funasr"]
    runs = {
        "pt": train(folder / "run.toml", tmp_path / "a", f"model.pretrained={own}", settings[0]),
        "hf": train(folder / "run.toml", tmp_path / "b", *settings),
    }
    assert runs["pt"].losses == runs["hf"].losses
    shardvox(
        "export", runs["hf"].final, tmp_path / "merged", "--merge", "model.front_end=transformers"
    )
    expected = as_funasr(load_file(tmp_path / "merged/model.safetensors"))
    for name, flag, extra in (
        ("hf", "--funasr", {}),
        ("pt", "--merge", {"ctc.ctc_lo.weight": weights["ctc.ctc_lo.weight"]}),
    ):
        shardvox("export", runs[name].final, tmp_path / name, flag)
        torch.testing.assert_close(
            torch.load(tmp_path / name / "model.pt", weights_only=True)["state_dict"],
            expected | extra,
        )
    tuned = train(folder / "run.toml", tmp_path / "c", f"model.pretrained={tmp_path / 'pt'}")
    assert (
        tuned.losses
        == train(
            folder / "run.toml",
            tmp_path / "d",
            f"model.init={tmp_path / 'hf/model.pt'}",
            settings[1],
        ).losses
    )


def test_what_a_family_cannot_do_is_refused(speech_llms: dict, toy: Path) -> None:
    nano = ["train", speech_llms["fun_asr_nano"] / "run.toml"]
    refused(*nano, "train.precision=fp16", saying="overflow fp16")
    refused(
        *nano, "model.projector.stack=2", saying="model.projector.stack is for a composed model"
    )
    refused("eval", toy / "decoder", toy / "few.jsonl", saying="qwen3_asr or fun_asr_nano")
    refused("train", toy / "lora.toml", "data.language=en", saying="no effect")
