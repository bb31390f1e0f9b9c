"""One corpus, written by each format's own library. Those are slow to import, so each waits."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import soundfile

from tests.support.corpora import Rows, joined
from tests.support.harness import write_manifest


def hugging_face_set(rows: Rows) -> Any:
    import datasets

    clips = [{"bytes": Path(row["source"]).read_bytes(), "path": "gone.wav"} for row in rows]
    columns = {"audio": clips, "file": ["/gone.wav"] * len(rows)}
    data = datasets.Dataset.from_dict({**columns, "text": [row["target"] for row in rows]})
    return data.cast_column("audio", datasets.Audio())


def parquet_file(folder: Path, rows: Rows) -> Path:
    hugging_face_set(rows).to_parquet(folder / "data.bin", batch_size=2)
    return folder / "data.bin"


def parquet_shards(folder: Path, rows: Rows) -> Path:
    """As a data set's repository has them."""
    (folder / "data").mkdir()
    (folder / "README.md").write_text("# A data set\n")
    data = hugging_face_set(rows)
    for shard in range(2):
        path = folder / f"data/train-{shard:05}-of-00002.parquet"
        data.shard(2, shard).to_parquet(path, batch_size=2)
    return folder


def parquet_pattern(folder: Path, rows: Rows) -> Path:
    parquet_shards(folder, rows)
    hugging_face_set(rows[:1]).to_parquet(folder / "data/test-00000-of-00001.parquet")
    return folder / "data/train-*"


def saved_to_disk(folder: Path, rows: Rows) -> Path:
    hugging_face_set(rows).save_to_disk(folder, num_shards=2)
    return folder


def arrow_file_of_paths(folder: Path, rows: Rows) -> Path:
    import pyarrow.feather

    records = [{"audio": {"path": row["source"]}, "sentence": row["target"]} for row in rows]
    pyarrow.feather.write_feather(pyarrow.Table.from_pylist(records), folder / "data", chunksize=3)
    return folder / "data"


def parquet_chats(folder: Path, rows: Rows) -> Path:
    import pyarrow.parquet

    records = [
        {
            "messages": [
                {"role": "user", "content": "<audio>"},
                {"role": "assistant", "content": row["target"]},
            ],
            "audios": [{"bytes": Path(row["source"]).read_bytes(), "path": None}],
        }
        for row in rows
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), folder / "chats.parquet")
    return folder / "chats.parquet"


def web_dataset(labels: Callable[[str], dict[str, Any]]) -> Callable[[Path, Rows], Path]:
    def write(folder: Path, rows: Rows) -> Path:
        import webdataset

        with webdataset.ShardWriter(str(folder / "part-%03d.tar"), maxcount=3, verbose=0) as sink:
            for row in rows:
                audio = {"audio.wav": Path(row["source"]).read_bytes()}
                sink.write({"__key__": row["key"], **audio, **labels(row["target"])})
        return folder

    return write


def kaldi_archive(**options: Any) -> Callable[[Path, Rows], Path]:
    def write(folder: Path, rows: Rows) -> Path:
        import kaldiio

        clips = {
            row["key"]: (16000, soundfile.read(row["source"], dtype="int16")[0]) for row in rows
        }
        kaldiio.save_ark(str(folder / "wav.ark"), clips, scp=str(folder / "wav.scp"), **options)
        (folder / "text").write_text("".join(f"{row['key']} {row['target']}\n" for row in rows))
        return folder

    return write


def slam_llm_archive(folder: Path, rows: Rows) -> Path:
    kaldi_archive()(folder, rows)
    entries = [line.rsplit("/")[-1] for line in (folder / "wav.scp").read_text().splitlines()]
    records = [{"path": entry, "target": row["target"]} for entry, row in zip(entries, rows)]
    return write_manifest(folder / "data.jsonl", records)


def lhotse_sets(folder: Path, rows: Rows) -> tuple[Any, Any]:
    """One recording, and a supervision for each row."""
    from lhotse import Recording, RecordingSet, SupervisionSegment, SupervisionSet

    segments = [
        SupervisionSegment(row["key"], "long", start, end - start, text=row["target"])
        for row, (start, end) in zip(rows, joined(folder, rows))
    ]
    recordings = RecordingSet.from_recordings([Recording.from_file(folder / "long.flac")])
    return recordings, SupervisionSet.from_segments(segments)


def lhotse_pair(folder: Path, rows: Rows) -> Path:
    recordings, supervisions = lhotse_sets(folder, rows)
    recordings.to_file(folder / "toy_recordings_train.jsonl.gz")
    supervisions.to_file(folder / "toy_supervisions_train.jsonl.gz")
    return folder


def lhotse_cuts(folder: Path, rows: Rows) -> Path:
    from lhotse import CutSet

    cuts = CutSet.from_manifests(*lhotse_sets(folder, rows))
    cuts.trim_to_supervisions(keep_overlapping=False).to_file(folder / "cuts.jsonl.gz")
    return folder / "cuts.jsonl.gz"


LIBRARY_FORMATS = {
    "datasets parquet": parquet_file,
    "datasets repository": parquet_shards,
    "datasets pattern": parquet_pattern,
    "datasets on disk": saved_to_disk,
    "arrow paths": arrow_file_of_paths,
    "parquet chats": parquet_chats,
    "webdataset txt": web_dataset(lambda text: {"txt": text}),
    "webdataset json": web_dataset(lambda text: {"json": {"text": text}}),
    "kaldiio wav": kaldi_archive(),
    "kaldiio flac": kaldi_archive(write_function="soundfile", write_kwargs={"format": "flac"}),
    "slam-llm archive": slam_llm_archive,
    "lhotse pair": lhotse_pair,
    "lhotse trimmed": lhotse_cuts,
}
