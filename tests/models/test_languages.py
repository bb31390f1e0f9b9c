"""Which language each family is told, and what else of a row reaches its prompt."""

import json
import tomllib
from pathlib import Path

import pytest
import transformers

from tests.support import pytorch
from tests.support.harness import near, refused, rows_of, shardvox, train, write_manifest

ALL = "model.freeze=[]"
BRIEF = "decode.max_tokens_per_second=0"


@pytest.fixture
def folders(speech_llms: dict, whispers: dict) -> dict[str, Path]:
    return {**speech_llms, "whisper": whispers["turbo"]}


def with_fields(folder: Path, path: Path, *fields: dict) -> Path:
    clips = rows_of(folder / "clips.jsonl")
    return write_manifest(path, [{**clips[index % 3], **own} for index, own in enumerate(fields)])


def trained_on(folder: Path, out: Path, fields: dict, *settings: str) -> str:
    """The text of the sequence that training sees."""
    manifest = with_fields(folder, out / "m", fields)
    ids = pytorch.probe(folder / "model", manifest, out / "probe", *settings)["ids"].long()
    return transformers.AutoTokenizer.from_pretrained(folder / "model").decode(
        ids[ids >= 0].tolist()
    )


@pytest.mark.parametrize(
    ("family", "told"),
    [
        ("whisper", "<|ja|>"),
        ("qwen3_asr", "language Japanese<"),
        ("voxtral", "lang:ja"),
        ("fun_asr_nano", "成日文："),
    ],
)
def test_every_spelling_of_a_key_or_a_column_gives_the_models_own_word(
    folders: dict, tmp_path: Path, family: str, told: str
) -> None:
    folder = folders[family]
    assert told in trained_on(folder, tmp_path, {}, "data.language=ja-JP")
    assert told in trained_on(folder, tmp_path, {"language": "jpn"}, "data.language=en")
    assert told in trained_on(folder, tmp_path, {"locale": " JAPANESE "})


@pytest.mark.parametrize("family", ["whisper", "qwen3_asr", "voxtral", "fun_asr_nano"])
def test_what_is_no_language_is_refused_before_training(
    folders: dict, tmp_path: Path, family: str
) -> None:
    folder = folders[family]
    words = ["prepare", folder / "run.toml"]
    refused(*words, "data.language=Englsh", saying='no language "Englsh"')
    for value, saying in ((9, "no name or code"), ("xq", 'no language "xq"')):
        manifest = with_fields(folder, tmp_path / "m", {"language": "en"}, {"language": value})
        assert "m:2" in refused(*words, f"data.train={manifest}", "data.language=", saying=saying)


def test_a_language_that_a_speech_llm_lacks(folders: dict, tmp_path: Path) -> None:
    assert "语音转写：" in trained_on(folders["fun_asr_nano"], tmp_path, {"locale": "nl"})
    qwen = folders["qwen3_asr"]
    assert "language Swahili<" in trained_on(qwen, tmp_path, {"locale": "sw"})
    assert "language Mboshi<" in trained_on(
        qwen, tmp_path, {"language": "Mboshi"}, "model.new_languages=Mboshi"
    )


@pytest.mark.parametrize(
    ("family", "heard"), [("whisper", ["fr", "en"]), ("qwen3_asr", ["French", "English"])]
)
def test_an_utterances_own_language_wins_in_decoding(
    folders: dict, tmp_path: Path, family: str, heard: list[str]
) -> None:
    manifest = with_fields(folders[family], tmp_path / "m.jsonl", {"language": "fr-CA"}, {})
    words = ["transcribe", folders[family] / "model", manifest, "data.language=en", BRIEF, "--json"]
    assert [json.loads(line)["language"] for line in shardvox(*words).stdout.splitlines()] == heard


@pytest.mark.parametrize("form", ["parquet", "arrow"])
def test_a_class_label_is_its_name(folders: dict, tmp_path: Path, form: str) -> None:
    import datasets

    rows = rows_of(folders["whisper"] / "clips.jsonl")[:2]
    data = datasets.Dataset.from_list(
        [{**row, "language": 2 - index} for index, row in enumerate(rows)]
    )
    data = data.cast_column("language", datasets.ClassLabel(names=["en", "de", "nl"]))
    (data.to_parquet if form == "parquet" else data.save_to_disk)(tmp_path / "data")
    lines = shardvox(
        "transcribe", folders["whisper"] / "model", tmp_path / "data", BRIEF, "--json"
    ).stdout
    assert [json.loads(line)["language"] for line in lines.splitlines()] == ["nl", "de"]


def test_an_entry_states_its_manifests_language(folders: dict, tmp_path: Path) -> None:
    folder = folders["whisper"]
    first, second, held = rows_of(folder / "clips.jsonl")[:3]
    parts = {"de": first, "nl": second, "fr": held}
    entries = {
        code: f"{{path='{write_manifest(tmp_path / code, [row])}',language='{code}'}}"
        for code, row in parts.items()
    }
    columns = {
        code: write_manifest(tmp_path / f"own-{code}", [{**row, "language": code}])
        for code, row in parts.items()
    }
    by_entry = train(
        folder / "run.toml",
        tmp_path / "a",
        ALL,
        f"data.train=[{entries['de']},{entries['nl']}]",
        f"data.valid={entries['fr']}",
    )
    by_column = train(
        folder / "run.toml",
        tmp_path / "b",
        ALL,
        f"data.train=[{columns['de']},{columns['nl']}]",
        f"data.valid={columns['fr']}",
    )
    assert by_entry.losses == near(by_column.losses, 1e-6)
    assert by_entry.validations[0]["valid_loss"] == by_column.validations[0]["valid_loss"]
    shardvox("train", by_entry.folder / "config.toml")
    other = (
        f"data.train=[{entries['de']},{entries['nl'].replace('=' + repr('nl'), '=' + repr('it'))}]"
    )
    refused("train", by_entry.folder / "config.toml", other, saying="languages of data.train")
    refused(
        "prepare",
        folder / "run.toml",
        f"data.train={{path='{tmp_path / 'de'}',language='Germn'}}",
        saying="Germn",
    )


def test_a_model_is_served_in_the_one_language_of_its_data(folders: dict, tmp_path: Path) -> None:
    folder = folders["whisper"]
    manifest = with_fields(folder, tmp_path / "m", {"language": "Welsh"})
    run = train(
        folder / "run.toml", tmp_path / "run", ALL, f"data.train={manifest}", "train.max_steps=1"
    )
    shardvox("export", run.final, tmp_path / "out")
    assert json.loads((tmp_path / "out/generation_config.json").read_text())["language"] == "cy"


@pytest.mark.parametrize("family", ["whisper", "voxtral"])
def test_init_does_not_copy_the_language_of_an_earlier_result(
    folders: dict, tmp_path: Path, family: str
) -> None:
    folder = folders[family]
    run = train(folder / "run.toml", tmp_path / "run", ALL, "data.language=pt", "train.max_steps=0")
    languages = [
        tomllib.loads(shardvox("init", model, folder / "clips.jsonl").stdout)["data"].get(
            "language", ""
        )
        for model in (run.final, folder / "model")
    ]
    assert languages[0] == languages[1] != "pt"


def chat_of(row: dict, instruction: str) -> dict:
    messages = [
        {"role": "user", "content": f"{instruction}<audio>"},
        {"role": "assistant", "content": row["target"]},
    ]
    return {"messages": messages, "audios": [row["source"]]}


@pytest.mark.parametrize(
    ("family", "is_kept"), [("whisper", False), ("qwen3_asr", False), ("fun_asr_nano", True)]
)
def test_a_chats_instruction_reaches_only_a_model_that_takes_one(
    folders: dict, tmp_path: Path, family: str, is_kept: bool
) -> None:
    folder = folders[family]
    chat = chat_of(rows_of(folder / "clips.jsonl")[0], "Write this down:")
    text = trained_on(folder, tmp_path, chat, "data.language=en")
    assert ("Write this down:" in text) == is_kept
    assert "语音转写" not in text
    assert "a talk" in trained_on(folder, tmp_path, {"prompt": "a talk"}, "data.language=en")


def test_fun_asr_nanos_prompt_is_context_before_its_request(folders: dict, tmp_path: Path) -> None:
    text = trained_on(folders["fun_asr_nano"], tmp_path, {"prompt": "on acids", "hotwords": "pH"})
    assert "**上下文信息：**\n\n\non acids\n热词列表：[pH]\n语音转写：" in text
