"""Reads a model's folder of versions: its numbers, manifests and files."""

import json
import os
import re
from pathlib import Path
from typing import Any

from hotrow import _files
from hotrow._publish import _digest

READY = "READY"
MANIFEST_KEY = "hotrow.manifest"
INDEX = "model.safetensors.index.json"

# Empty files with these names and a number keep that number from being used again.
LAST_VERSION = "LAST_VERSION."
LAST_DELTA = "LAST_DELTA."


def numbered(folder: Path, prefix: str = "", suffix: str = "") -> dict[int, str]:
    """Returns the names that are a positive number between `prefix` and `suffix`, by number."""
    pattern = re.compile(f"{re.escape(prefix)}0*([1-9][0-9]*){re.escape(suffix)}")
    names = sorted(os.listdir(folder)) if folder.is_dir() else []  # noqa: PTH208
    return {int(match[1]): name for name in names if (match := pattern.fullmatch(name))}


def raise_mark(folder: Path, mark: str, number: int) -> None:
    """Records that `number` has been used, and removes the lower marks of that kind."""
    os.close(os.open(folder / f"{mark}{number}", os.O_RDONLY | os.O_CREAT, 0o666))
    _files.sync(folder)
    marks = numbered(folder, mark)
    for lower in sorted(marks)[:-1]:
        (folder / marks[lower]).unlink(missing_ok=True)


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """Returns the manifest of a version or snapshot, or None if its READY is only a marker.

    Raises a ValueError if the manifest, or a file that it lists, is not whole.
    """
    text = (folder / READY).read_bytes()
    try:
        manifest = json.loads(text)
    except ValueError:
        if text.startswith(b"\0") or b"{" in text[:8]:
            raise ValueError(f"{folder / READY} is not a whole manifest") from None
        return None
    if not isinstance(manifest, dict) or MANIFEST_KEY not in manifest:
        return None
    if manifest[MANIFEST_KEY] != 1:
        raise ValueError(f"{folder / READY} is a manifest of a later release")
    for name, listed in manifest["files"].items():
        if not (folder / name).is_file() or (folder / name).stat().st_size != listed["size"]:
            raise ValueError(f"{folder / name} is missing, or has another size than {READY} lists")
    return manifest


def checkpoint_files(version: Path) -> list[Path]:
    """Returns a version's checkpoint, and then any files that it is the index of."""
    for name in ("model.safetensors", INDEX, "model.npy"):
        if (path := version / name).exists():
            parts = json.loads(path.read_bytes())["weight_map"].values() if name == INDEX else []
            return [path, *{version / os.path.normpath(part) for part in parts}]
    raise FileNotFoundError(f"{version} has no checkpoint")


def arrays(version: Path) -> list[Path]:
    return [path for path in version.glob("*.npy") if not path.name.startswith(".")]


def base_files(version: Path) -> set[Path]:
    """Returns the files that a version which has no manifest consists of."""
    return {*checkpoint_files(version), *arrays(version)}


def model_id(version: Path) -> int:
    """Returns a version's id. If it has no manifest, that means reading all of it."""
    if manifest := read_manifest(version):
        digests = {name: int(file["digest"], 16) for name, file in manifest["files"].items()}
    else:
        files = base_files(version)
        digests = {str(path.relative_to(version)): _digest.of_file(path) for path in files}
    return _digest.combine(*(digests[name] for name in sorted(digests)))
