"""The layout of a Hugging Face cache, in which the files of a model are symbolic links.

    CACHE/REPOSITORY/snapshots/REVISION/PATH    links to
    CACHE/REPOSITORY/blobs/ETAG                 which is the file, or links to
    CACHE/blobs/XX/HASH                         which all repositories share.

The directories of every path argument must be resolved.
"""

import re
from pathlib import Path

_SHARED_STORE_MARKER = ".huggingface-shared-blobs"


def is_blob_directory(directory: Path, snapshot_directory: Path) -> bool:
    """Whether the links in `snapshot_directory` may point into `directory`."""
    return any(
        directory == repository / "blobs"
        or (directory.parent == repository.parent / "blobs" and re.fullmatch("[0-9a-f]{2}", directory.name))
        for repository in find_repositories(snapshot_directory)
    )


def is_in_shared_store(directory: Path) -> bool:
    return directory.parent.name == "blobs" and (directory.parent / _SHARED_STORE_MARKER).exists()


def find_repositories(directory: Path) -> list[Path]:
    """Return the repositories that have `directory` in a snapshot."""
    return [path.parent for path in directory.parents if path.name == "snapshots"]
