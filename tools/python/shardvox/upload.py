"""Pushing an export to Hugging Face."""

from pathlib import Path

from shardvox.arguments import Location
from shardvox.extras import import_extra
from shardvox.job import InputError


def push(export: Location, repository: str, *, private: bool = True) -> str:
    """Uploads a folder that `export` wrote, and returns the URL of the commit.

    `private` applies only if the repository is new.
    """
    card = Path(export) / "README.md"
    # A run's folder, or the one that it lies in, would publish transcripts and checkpoints.
    if not card.is_file() or b"tags: [shardvox]" not in card.read_bytes():
        raise InputError(f"{export} has no model card of Shardvox's; push what `export` wrote")
    api = import_extra("huggingface_hub", "hub").HfApi()
    created = api.create_repo(repository, private=private, exist_ok=True)
    commit = api.upload_folder(
        repo_id=created.repo_id, folder_path=export, commit_message="Upload a Shardvox export"
    )
    return str(commit.commit_url)
