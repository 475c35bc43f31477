"""Finds the Embedding layers of a saved Keras model, without running Keras or the model's code.

The older layout names each weight, as in `model_weights/tower/item/embeddings:0`. The newer one
numbers them, as in `layers/embedding_1/vars/0`, where a group is named after its layer's class, or
after the attribute that holds it. A whole model also has a config, with its layers' classes.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import h5py

from hotrow._packed import ExportError, distinct_names
from hotrow.export._sources._reading import Found, Request
from hotrow.export._table import HASH_THEM, Table, is_matrix_of_floats

_EMBEDDING = "embedding"
_ID_MAPS = ("integerlookup", "stringlookup", "textvectorization", "hashing", "hashedcrossing")
_LISTS = ("layers", "_layer_checkpoint_dependencies")
_TRAINING_STATE = ("optimizer", "optimizer_weights", "metrics")


@dataclass(frozen=True)
class Layer:
    name: str
    path: str
    kind: str  # Its class, in lower case and without underscores, as far as the file shows that.
    weights: Sequence[h5py.Dataset] = ()


def find_layers(file: h5py.File, items: Mapping[str, Any], config: object) -> list[Layer]:
    """Returns no layers if Keras did not write the file."""
    # On Windows, some releases wrote their paths with backslashes.
    paths = {PurePosixPath(key.replace("\\", "/")): each for key, each in items.items()}
    paths = {path: each for path, each in paths.items() if path.parts[0] not in _TRAINING_STATE}
    classes = dict(_classes(config))
    root = file.get("model_weights", file)
    if any(name.startswith("layer_names") for name in root.attrs):
        layers = _layers_with_named_weights(paths, classes) + [
            Layer(name, name, classes.get(name) or _kind(name)) for name in root
        ]
    else:
        layers = _layers_with_numbered_weights(paths, classes, dict(_names_by_group(config, "")))
    return layers and layers + [Layer(name, name, kind) for name, kind in classes.items()]


def read_layers(layers: Sequence[Layer], request: Request) -> Found:
    for layer in layers:
        if layer.kind in _ID_MAPS and not request.ignores(layer.name):
            raise ExportError(
                f"layer {layer.name!r} maps raw ids to rows, and the file does not show for which "
                "tables; export the live layers with hotrow.Table(vectors, ids=vocabulary), or "
                f"pass --ignore {shlex.quote(layer.name)} if requests will send the rows' numbers"
                + ("" if layer.kind == "integerlookup" else f". For strings: {HASH_THEM}")
            )
    matrices = [each for each in layers if each.weights and len(each.weights[0].shape) == 2]
    names = distinct_names([each.name for each in matrices], [each.path for each in matrices])
    found = Found([])
    for name, layer in zip(names, matrices, strict=True):
        if request.wants(name, by_default=layer.kind == _EMBEDDING):
            found.tables.append(request.table(name, _as_table(name, layer, request)))
        else:
            found.left_out.append(name)
    return found


def _as_table(name: str, layer: Layer, request: Request) -> Table:
    options = request.options(name)
    if options.ids:
        raise ExportError(
            "--ids does not apply to a Keras model; use hotrow.Table(vectors, ids=...)"
        )
    if len(layer.weights) > 1 or not is_matrix_of_floats(layer.weights[0]):
        raise ExportError(
            f"layer {name!r} has more than a matrix of floats, as it would if it were quantised or "
            "had LoRA weights; export the live layer's answers with hotrow.Table"
        )
    if layer.kind != _EMBEDDING and options.pooling is None:
        raise ExportError(
            f"layer {name!r} is not Keras's own Embedding, so the file does not say what it does; "
            f"if it gives the row of each id, pass --pooling {shlex.quote(f'{name}=none')}"
        )
    return Table(layer.weights[0], pooling="none")


def _kind(name: str) -> str:
    """Returns the class that a name such as `integer_lookup_2` was made from."""
    return re.sub(r"_\d+$|_", "", name).lower()


def _classes(config: object) -> Iterator[tuple[str, str]]:
    """Yields the name and the class of every layer in a config."""
    if isinstance(config, dict):
        if isinstance(own := config.get("config"), dict) and "class_name" in config:
            yield str(own.get("name")), str(config["class_name"]).lower()
        config = list(config.values())
    for each in config if isinstance(config, list) else ():
        yield from _classes(each)


def _names_by_group(config: Any, prefix: str) -> Iterator[tuple[str, str]]:  # noqa: ANN401
    """Yields `_group_key` and the name of each layer, which not all releases save beside it."""
    seen: Counter[str] = Counter()
    for layer in config.get("config", {}).get("layers") or ():
        kind = layer["class_name"].lower()
        key = f"{prefix}/{kind}#{seen[kind]}"
        seen[kind] += 1
        yield key, layer["config"].get("name")
        yield from _names_by_group(layer, key)


def _group_key(group: PurePosixPath) -> str:
    return "".join(
        f"/{_kind(part)}#{match[1] if (match := re.search('_([0-9]+)$', part)) else 0}"
        for part in group.parts
        if part not in _LISTS
    )


def _layers_with_numbered_weights(
    paths: Mapping[PurePosixPath, Any], classes: Mapping[str, str], names: Mapping[str, str]
) -> list[Layer]:
    layers = []
    for path, variables in paths.items():
        if path.name == "vars" and isinstance(variables, h5py.Group):
            group = path.parent
            name = variables.attrs.get("name") or names.get(_group_key(group)) or group.name
            is_named_after_class = group.parent.name in _LISTS
            kind = classes.get(name) or _kind(group.name if is_named_after_class else name)
            weights = [variables[str(i)] for i in range(len(variables)) if str(i) in variables]
            dotted = ".".join(part for part in group.parts if part not in _LISTS)
            layers.append(Layer(name, dotted or name, kind, weights))
    return layers


def _layers_with_named_weights(
    paths: Mapping[PurePosixPath, Any], classes: Mapping[str, str]
) -> list[Layer]:
    groups: dict[PurePosixPath, dict[str, h5py.Dataset]] = {}
    for path, dataset in paths.items():
        if isinstance(dataset, h5py.Dataset):
            groups.setdefault(path.parent, {})[path.name.partition(":")[0]] = dataset
    layers = []
    for group, weights in groups.items():
        kind = classes.get(group.name) or (_EMBEDDING if "embeddings" in weights else "")
        dotted = ".".join(dict.fromkeys(part for part in group.parts if part != "model_weights"))
        matrices_first = sorted(weights.values(), key=lambda each: -len(each.shape))
        layers.append(Layer(group.name, dotted, kind, matrices_first))
    return layers
