"""Lists the layers of a saved Keras model, without running Keras or the model's code.

The older layout names each weight, as in `model_weights/tower/item/embeddings:0`. The newer one
numbers them, as in `layers/embedding_1/vars/0`, where a group is named after its layer's class, or
after the attribute that holds it. A whole model also has a config, with its layers' classes.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import h5py

EMBEDDING = "embedding"
VOCABULARY = "vocabulary"  # The kind of a layer of which only its vocabulary is known.

_LISTS = ("layers", "_layer_checkpoint_dependencies")

_Paths = Mapping[PurePosixPath, Any]
_Classes = Mapping[str, Collection[str]]  # By layer name. Nested models may each use a name.


@dataclass(frozen=True)
class Layer:
    name: str
    path: str
    kind: str  # Its class, in lower case and without underscores, as far as the file shows that.
    weights: Sequence[h5py.Dataset] = ()
    is_numbered: bool = False  # Its name is not known, so it has that of its place in the file.


def find_layers(
    file: h5py.File, items: Mapping[str, Any], config: object, assets: Sequence[str]
) -> list[Layer]:
    """Returns no layers if Keras did not write the file."""
    # On Windows, some releases wrote their paths with backslashes.
    paths: _Paths = {PurePosixPath(key.replace("\\", "/")): each for key, each in items.items()}
    classes: dict[str, set[str]] = {}
    for name, kind in _classes(config):
        classes.setdefault(name, set()).add(kind)
    root = file.get("model_weights", file)
    if any(name.startswith("layer_names") for name in root.attrs):
        layers = _layers_with_named_weights(_without(paths, "optimizer_weights"), classes)
        layers += [Layer(name, name, _kind(name)) for name in root if name not in classes]
    else:
        paths = _without(paths, "optimizer", "metrics")
        layers = _layers_with_numbered_weights(paths, classes, _names_by_group(config, paths))
    others = [Layer(name, name, kind) for name, kinds in classes.items() for kind in kinds]
    if not any(each.kind.endswith(("lookup", "vectorization")) for each in others):
        folders = [PurePosixPath(each).parent for each in assets if each.endswith("vocabulary.txt")]
        others += [Layer(each.name, each.name, VOCABULARY) for each in folders]
    return layers and layers + others


def _without(paths: _Paths, *groups: str) -> _Paths:
    return {path: each for path, each in paths.items() if path.parts[0] not in groups}


def _kind(name: str) -> str:
    """Returns the class that a name such as `integer_lookup_2` was made from."""
    return re.sub(r"_\d+$|_", "", name).lower()


def _number(name: str) -> int:
    return int(match[1]) if (match := re.search("_([0-9]+)$", name)) else 0


def _classes(config: object) -> Iterator[tuple[str, str]]:
    """Yields the name and the class of every layer in a config."""
    if isinstance(config, dict):
        if isinstance(own := config.get("config"), dict) and "class_name" in config:
            yield str(own.get("name")), str(config["class_name"]).lower()
        config = list(config.values())
    for each in config if isinstance(config, list) else ():
        yield from _classes(each)


def _names_by_group(config: object, paths: _Paths) -> dict[PurePosixPath, str]:
    """Pairs a config's layers with their groups, as not all releases save a name in the group.

    A model's layers of one class are saved in order, but a layer that several models share is saved
    only under the first. Releases differ in whether the others then skip its number. So only the
    order counts, and there are no pairs where the counts differ.
    """
    groups: dict[tuple[PurePosixPath, str], list[PurePosixPath]] = {}
    for path in sorted(paths, key=lambda each: _number(each.name)):
        if path.parent.name in _LISTS:
            groups.setdefault((path.parent.parent, _kind(path.name)), []).append(path)
    names: dict[PurePosixPath, str] = {}
    seen: set[tuple[str, str]] = set()

    def visit(model: Any, folder: PurePosixPath) -> None:  # noqa: ANN401
        layers = _listed_layers(model)
        group_of: dict[tuple[str, str], PurePosixPath] = {}
        for kind in {kind for kind, _ in layers}:
            saved = groups.get((folder, kind), [])
            alike = [key for key in layers if key[0] == kind]
            for candidates in (alike, [key for key in alike if key not in seen]):
                if len(candidates) == len(saved):
                    group_of |= zip(candidates, saved, strict=True)
        for key, layer in layers.items():
            seen.add(key)
            if group := group_of.get(key):
                names[group] = key[1]
                visit(layer, group)

    visit(config, PurePosixPath())
    return names


def _listed_layers(model: Any) -> dict[tuple[str, str], Any]:  # noqa: ANN401
    """Returns a model's layers by class and name. A subclass may use `layers` for anything."""
    listed = model.get("config", {}).get("layers")
    return {
        (each["class_name"].lower(), each["config"].get("name")): each
        for each in (listed if isinstance(listed, list) else ())
        if isinstance(each, dict) and "class_name" in each
    }


def _layers_with_numbered_weights(
    paths: _Paths, classes: _Classes, names: Mapping[PurePosixPath, str]
) -> list[Layer]:
    layers = []
    for path, variables in paths.items():
        if path.name != "vars" or not isinstance(variables, h5py.Group):
            continue
        group = path.parent
        name = variables.attrs.get("name") or names.get(group)
        weights = [variables[str(i)] for i in range(len(variables)) if str(i) in variables]
        dotted = ".".join(part for part in group.parts if part not in _LISTS)
        if group.parent.name in _LISTS:  # It is named after its class.
            place = ".".join("layers" if part in _LISTS else part for part in group.parts)
            layers.append(Layer(name or place, dotted, _kind(group.name), weights, not name))
        else:
            name = name or group.name
            kind, *doubts = classes.get(name, [_kind(name)])
            layers.append(Layer(name, dotted or name, "" if doubts else kind, weights))
    return layers


def _layers_with_named_weights(paths: _Paths, classes: _Classes) -> list[Layer]:
    groups: dict[PurePosixPath, dict[str, h5py.Dataset]] = {}
    for path, dataset in paths.items():
        if isinstance(dataset, h5py.Dataset):
            groups.setdefault(path.parent, {})[path.name.partition(":")[0]] = dataset
    layers = []
    for group, weights in groups.items():
        kind = ""
        if "embeddings" in weights and EMBEDDING in classes.get(group.name, [EMBEDDING]):
            kind = EMBEDDING
        elif any(each.ndim == 1 and each.dtype.kind in "OS" for each in weights.values()):
            kind = VOCABULARY
        dotted = ".".join(dict.fromkeys(part for part in group.parts if part != "model_weights"))
        matrices_first = sorted(weights.values(), key=lambda each: -len(each.shape))
        layers.append(Layer(group.name, dotted, kind, matrices_first))
    return layers
