"""Pushing an export to Hugging Face."""

import re
from pathlib import Path

from shardvox.arguments import Location
from shardvox.extras import import_extra
from shardvox.job import InputError

OUR_CARD = re.compile(rb"---\s.*?\bshardvox\b.*?\n---", re.DOTALL)  # its tag, in the front matter
# A loader might prefer an earlier export's adapter or shards to the new weights.
EARLIER_WEIGHTS = ["*.safetensors", "*.safetensors.index.json", "*adapter_config.json"]


def push(export: Location, repository: str, *, private: bool = True) -> str:
    """Uploads a folder that `export` wrote, and returns the URL of the commit.

    `private` applies only if the repository is new.
    """
    card = Path(export) / "README.md"
    # A run's folder, or the one that it lies in, would publish transcripts and checkpoints.
    if not card.is_file() or not OUR_CARD.match(card.read_bytes()):
        raise InputError(f"{export} has no model card of Shardvox's; push what `export` wrote")
    api = import_extra("huggingface_hub", "hub").HfApi()
    created = api.create_repo(repository, private=private, exist_ok=True)
    replaces_weights = any(Path(export).rglob("*.safetensors"))
    commit = api.upload_folder(
        repo_id=created.repo_id,
        folder_path=export,
        commit_message="Upload a Shardvox export",
        delete_patterns=EARLIER_WEIGHTS if replaces_weights else None,
    )
    return str(commit.commit_url)
