"""Reads a model's folder of versions: its numbers, manifests and files."""

import json
import os
import re
from typing import Any

from hotrow._publish import _digest, _storage
from hotrow._publish._storage import Location

READY = "READY"
MANIFEST_KEY = "hotrow.manifest"
INDEX = "model.safetensors.index.json"

# Empty files with these names and a number keep that number from being used again.
LAST_VERSION = "LAST_VERSION."
LAST_DELTA = "LAST_DELTA."


def numbered(folder: Location, prefix: str = "", suffix: str = "") -> dict[int, Location]:
    """Returns the entries whose names are a positive number between `prefix` and `suffix`."""
    pattern = re.compile(f"{re.escape(prefix)}0*([1-9][0-9]*){re.escape(suffix)}")
    entries: dict[str, Location] = (
        {each.name: each for each in folder.iterdir()} if folder.is_dir() else {}
    )
    matches = filter(None, map(pattern.fullmatch, sorted(entries)))
    return {int(match[1]): entries[match[0]] for match in matches}


def raise_mark(folder: Location, mark: str, number: int) -> None:
    """Records that `number` has been used, and removes the lower marks of that kind."""
    _storage.touch(folder / f"{mark}{number}")
    marks = numbered(folder, mark)
    for lower in sorted(marks)[:-1]:
        marks[lower].unlink(missing_ok=True)


def read_manifest(folder: Location) -> dict[str, Any] | None:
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
        if not (file := folder / name).is_file() or file.stat().st_size != listed["size"]:
            raise ValueError(f"{file} is missing, or has another size than {READY} lists")
    return manifest


def checkpoint_files(version: Location) -> list[Location]:
    """Returns a version's checkpoint, and then any files that it is the index of."""
    for name in ("model.safetensors", INDEX, "model.npy"):
        if (path := version / name).is_file():
            parts = json.loads(path.read_bytes())["weight_map"].values() if name == INDEX else []
            return [path, *{version / os.path.normpath(part) for part in parts}]
    raise FileNotFoundError(f"{version} has no checkpoint")


def arrays(version: Location) -> list[Location]:
    return [path for path in version.iterdir() if re.fullmatch(r"[^.].*\.npy", path.name)]


def base_files(version: Location) -> set[Location]:
    """Returns the files that a version which has no manifest consists of."""
    return {*checkpoint_files(version), *arrays(version)}


def model_id(version: Location) -> int:
    """Returns a version's id. If it has no manifest, that means reading all of it."""
    if manifest := read_manifest(version):
        return listed_id(manifest)
    names = {str(path).removeprefix(f"{version}/"): path for path in base_files(version)}
    return _digest.combine(*(_digest.of_file(names[name]) for name in sorted(names)))


def listed_id(manifest: dict[str, Any]) -> int:
    """Returns the id of the version that has this manifest."""
    files = manifest["files"]
    return _digest.combine(*(int(files[name]["digest"], 16) for name in sorted(files)))
