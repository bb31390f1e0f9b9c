"""No validation score is of speech that the model has been trained on."""

import json
import random
import shutil
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import soxr

from tests.support.harness import Run, refused, rows_of, shardvox, train, write_manifest
from tools.harness.runs import ROOT

Rows = list[dict[str, Any]]
FRACTION = "data.valid_fraction=0.2"


class Splitter:
    """Trains for no step, and says which texts were held out."""

    def __init__(self, toy: Path, folder: Path) -> None:
        self.config, self.folder, self.runs = toy / "lora.toml", folder, 0

    def run(self, data: Rows | Path, *settings: str) -> Run:
        self.runs += 1
        out = self.folder / f"run-{self.runs}"
        manifest = (
            data if isinstance(data, Path) else write_manifest(out.with_suffix(".jsonl"), data)
        )
        return train(self.config, out, f"data.train={manifest}", "train.max_steps=0", *settings)

    def held_out(self, data: Rows | Path, *settings: str) -> list[str]:
        return texts_held_out(self.run(data, FRACTION, *settings))


def texts_held_out(run: Run) -> list[str]:
    return [row["target"] for row in rows_of(run.folder / "held_out.jsonl")]


def card_of(model: Path, *settings: str) -> str:
    shardvox("export", model, out := model.parents[1] / f"export-{model.parent.name}", *settings)
    return (out / "README.md").read_text()


def utterances_trained(run: Run) -> int:
    return json.loads((run.final / "model.json").read_text())["history"]["utterances"]


@pytest.fixture
def split(toy: Path, tmp_path: Path) -> Splitter:
    return Splitter(toy, tmp_path)


@pytest.fixture
def rows(toy: Path) -> Rows:
    return [
        {"source": row["source"], "target": row["target"], "speaker": f"s{number % 37}"}
        for number, row in enumerate(rows_of(toy / "train.jsonl"))
    ]


@pytest.mark.parametrize("by_speaker", ["false", "true"])
def test_no_clip_changes_sides_however_the_corpus_is_edited(
    split: Splitter, rows: Rows, by_speaker: str
) -> None:
    setting = f"data.valid_by_speaker={by_speaker}"
    held = set(split.held_out(rows, setting))
    assert 0.08 < len(held) / len(rows) < 0.35
    generator = random.Random(29)
    corpus = generator.sample(rows, 120)
    for _ in range(8):
        corpus += generator.sample(rows, generator.randrange(40))  # additions, and some repeats
        corpus += generator.choices(corpus, k=generator.randrange(20))
        corpus = generator.sample(corpus, len(corpus) - generator.randrange(40))
        expected = [row["target"] for row in corpus if row["target"] in held]
        assert split.held_out(corpus, setting) == expected


def test_the_split_survives_a_move_new_names_packing_and_trusted_durations(
    split: Splitter, rows: Rows, tmp_path: Path
) -> None:
    rows = rows[:90]
    held = split.held_out(rows)
    (moved := tmp_path / "moved").mkdir()
    renamed = [
        {"source": shutil.copy(row["source"], moved / f"{-n}.wav").name, "target": row["target"]}
        | {"duration": soundfile.info(row["source"]).duration}
        for n, row in enumerate(rows)
    ]
    manifest = write_manifest(moved / "m.jsonl", renamed)
    split.run(manifest, "data.trust_durations=true")  # an index that has not opened the audio
    assert split.held_out(manifest, "data.trust_durations=true") == held
    cells = [{"bytes": Path(row["source"]).read_bytes()} for row in rows]
    table = pa.table({"audio": cells, "text": [row["target"] for row in rows]})
    pq.write_table(table, tmp_path / "packed.parquet", row_group_size=16)
    assert split.held_out(tmp_path / "packed.parquet") == held


@pytest.mark.parametrize("kind", ["played", "stored", "piped"])
def test_copies_at_other_speeds_stay_with_their_original(
    split: Splitter, rows: Rows, tmp_path: Path, kind: str
) -> None:
    rows = [{**row, "key": f"u{number}"} for number, row in enumerate(rows[:30])]
    held = split.held_out(rows)
    copies = []
    for row in rows:
        samples, rate = soundfile.read(row["source"])
        if kind == "stored":
            path = tmp_path / f"{row['key']}.flac"
            soundfile.write(path, soxr.resample(samples, 0.9 * rate, rate), rate)
            copies.append({**row, "key": f"sp0.9-{row['key']}", "source": str(path)})
        elif kind == "piped":
            copies.append(
                {**row, "key": f"{row['key']}b", "source": f"cat {row['source']}", "command": True}
            )
        else:
            copies.append({**row, "key": f"{row['key']}b", "played_at_speed": 0.9})
    assert split.held_out(copies + rows, "data.allow_commands=true") == held + held


def test_speed_copies_find_their_original_among_namesakes_or_without_one(
    split: Splitter, rows: Rows, tmp_path: Path
) -> None:
    def copies(speeds: list[str]) -> Rows:
        made = []
        for number, row in enumerate(rows[:24]):
            (folder := tmp_path / f"speaker{number}").mkdir(exist_ok=True)
            samples, rate = soundfile.read(row["source"], frames=8000)
            for place, mark in enumerate(speeds):
                soundfile.write(path := folder / f"001{mark}.wav", samples[place:], rate)
                made.append({"source": str(path), "target": row["target"]})
        return made

    for corpus in (copies(["", "_sp0.9"]), copies(["_sp0.9", "_sp1.0"])):
        held = split.held_out(corpus)
        assert held[::2] == held[1::2]
        assert split.held_out(corpus[::-1]) == held[::-1]


def test_segments_are_split_one_by_one_and_those_that_share_speech_stay_apart(
    split: Splitter, rows: Rows, tmp_path: Path
) -> None:
    with soundfile.SoundFile(long := tmp_path / "long.wav", "w", 16000, 1) as file:
        for row in rows[:30]:
            file.write(soundfile.read(row["source"])[0])

    def segments(length: int) -> Rows:
        return [
            {"source": str(long), "target": f"at {start}", "start": start, "end": start + length}
            for start in range(0, 150, 3)
        ]

    apart = split.run(segments(3), FRACTION)
    starts = {int(text[3:]) for text in texts_held_out(apart)}
    assert 3 < len(starts) < 20
    assert utterances_trained(apart) == 50 - len(starts)
    sliding = split.run(segments(6), FRACTION)
    clear = [s for s in range(0, 150, 3) if not starts & {s - 3, s, s + 3}]
    assert utterances_trained(sliding) == len(clear)
    allowed = split.run(segments(6), FRACTION, "data.allow_overlap=true")
    for run in (sliding, allowed):
        assert "already finished" in train(run.folder / "config.toml", run.folder).log


@pytest.mark.parametrize("trusted", ["false", "true"])
def test_what_is_in_the_validation_set_is_left_out_of_training(
    split: Splitter, rows: Rows, tmp_path: Path, trusted: str
) -> None:
    rows = [{**row, "duration": soundfile.info(row["source"]).duration} for row in rows[:100]]
    copy = {**rows[0], "source": str(shutil.copy(rows[0]["source"], tmp_path / "copy.wav"))}
    (tmp_path / "link").symlink_to(Path(rows[0]["source"]).parent)
    linked = [{**row, "source": f"link/{Path(row['source']).name}"} for row in rows[-4:]]
    valid = write_manifest(tmp_path / "valid.jsonl", [copy, *linked])
    settings = [f"data.valid={valid}", f"data.trust_durations={trusted}", "train.max_steps=1"]
    run = split.run(rows, *settings)
    assert utterances_trained(run) == 95
    assert "| valid | This one |" in card_of(run.final)


def test_validating_on_the_training_data_must_be_asked_for_and_stays_off_the_card(
    split: Splitter, toy: Path, tmp_path: Path
) -> None:
    few = toy / "few.jsonl"
    words = ["train", toy / "lora.toml", f"output_dir={tmp_path / 'refused'}", f"data.train={few}"]
    refused(*words, f"data.valid={few}", saying="data.allow_overlap=true", ranks=2)
    settings = [f"data.valid=[{few},{toy / 'held.jsonl'}]", "data.allow_overlap=true"]
    card = card_of(split.run(few, *settings, "train.max_steps=1").final)
    assert ("| few |" in card, "| held | This one |" in card) == (False, True)


@pytest.mark.parametrize("start", ["final", "checkpoint", "merged", "adapter"])
def test_a_second_phase_inherits_the_split_and_never_validates_on_what_the_first_trained_on(
    split: Splitter, rows: Rows, tmp_path: Path, start: str
) -> None:
    first = split.run(rows[:100], "data.valid_fraction=0.1", "train.max_steps=1")
    shardvox("export", first.final, tmp_path / "merged", "--merge")
    models = {
        "final": first.final,
        "checkpoint": first.checkpoint(1),
        "merged": tmp_path / "merged",
    }
    if start == "adapter":
        settings = [f"lora.init_from={first.final / 'adapter'}"]
    else:
        settings = [f"model.from={models[start]}", "lora.init_from=[]", "model.init=[]"]
    valid = write_manifest(tmp_path / "valid.jsonl", rows[95:110])
    settings += ["data.valid_fraction=0.4", f"data.valid={valid}", "train.max_steps=1"]
    second = split.run(rows[50:95] + rows[110:160], *settings)

    trained = {row["target"] for row in rows[:100]} - set(texts_held_out(first))
    held = set(texts_held_out(second))
    assert not held & trained
    assert held > {row["target"] for row in rows[50:95]} - trained
    unseen = [row for row in rows[95:110] if row["target"] not in trained]
    assert second.validations[0]["utterances"] == len(unseen)
    card = card_of(second.final)
    assert utterances_by_phase(card) == [utterances_trained(first), utterances_trained(second)]
    assert "Before the last phase" in card


def utterances_by_phase(card: str) -> list[int]:
    return [int(line.split()[1]) for line in card.splitlines() if line.startswith("On ")]


def test_a_model_with_no_record_is_traced_through_its_runs_unless_their_data_has_changed(
    split: Splitter, rows: Rows, tmp_path: Path
) -> None:
    def without_record(run: Run) -> Run:
        """As release 394f51f left its results."""
        (run.final / "speech.bin").unlink()
        model = json.loads((run.final / "model.json").read_text())
        del model["history"]["overlapping"]
        (run.final / "model.json").write_text(json.dumps(model))
        return run

    seen, new = (
        write_manifest(tmp_path / f"{name}.jsonl", part)
        for name, part in (("seen", rows[:3]), ("new", rows[50:53]))
    )
    first = without_record(split.run(rows[:20]))
    settings = [f"model.from={first.final}", f"data.valid=[{seen},{new}]", "train.max_steps=1"]
    second = without_record(split.run(rows[20:40], *settings, "data.allow_overlap=true"))
    card = card_of(second.final)
    assert ("| seen |" in card, "| new | This one |" in card) == (False, True)
    write_manifest(first.folder.with_suffix(".jsonl"), rows[100:120])
    assert "This one" not in card_of(second.final)


def test_with_nothing_unseen_train_refuses_to_hold_out_and_init_does_not_try(
    split: Splitter, toy: Path, tmp_path: Path
) -> None:
    first = split.run(few := toy / "few.jsonl")
    (config := tmp_path / "next.toml").write_text(shardvox("init", first.final, few).stdout)
    words = ["train", config, f"output_dir={tmp_path / 'next'}", "train.max_steps=1"]
    refused(*words, FRACTION, saying="nothing to hold out")
    shardvox(*words)


@pytest.fixture
def released(tmp_path: Path) -> Path:
    """The composed run of release 394f51f, with its paths as they would be here."""
    for name in ("version_1", "394f51f"):
        shutil.copytree(ROOT / "tests/release" / name, tmp_path / name)
    return tmp_path / "394f51f"


def test_a_released_runs_split_holds_through_later_jobs_and_into_a_second_phase(
    released: Path,
) -> None:
    config, out = released / "composed/config.toml", released / "composed/run"
    expected = json.loads((released / "composed/expected.json").read_text())["held_out"]
    for steps in (5, 6):
        first = train(config, out, f"train.max_steps={steps}")
    assert r"| held\_out | This one |" in card_of(first.final)

    for record in out.rglob("speech.bin"):  # as that release left its results
        record.unlink()
    rows = rows_of(released / "train.jsonl")
    dropped = next(row for row in rows if row["key"] not in expected)
    edited = write_manifest(released / "edited.jsonl", [r for r in rows[::-1] if r != dropped])
    second = train(config, released / "second", f"model.from={first.final}", f"data.train={edited}")
    assert [row["key"] for row in rows_of(second.folder / "held_out.jsonl")] == expected[::-1]


def test_a_released_runs_scores_on_its_own_training_data_stay_off_its_card(released: Path) -> None:
    stored = released.parent / "version_1"
    bases = [f"model.{part}={stored / part}" for part in ("encoder", "decoder")]
    assert "This one" not in card_of(stored / "run/checkpoints/step-00000003", *bases)
    run = train(stored / "config.toml", stored / "run")
    assert run.validations
    assert "This one" not in card_of(run.final)
