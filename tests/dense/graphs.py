"""Reads what an export wrote, without the package's own readers, and configures a server for it."""

import json

import onnx
from safetensors import safe_open


def read_graph(path):
    return onnx.load(path / "dense.onnx" if path.is_dir() else path)


def settings(path):
    [entry] = read_graph(path).metadata_props
    assert entry.key == "hotrow.dense"
    return json.loads(entry.value)


def inputs(path):
    """Each input's shape, with None for a size that may vary. Pooled features are named instead."""
    bound = settings(path)["inputs"]
    return {
        "+".join(bound.get(each.name, [each.name])): [
            size.dim_value or None for size in each.type.tensor_type.shape.dim
        ]
        for each in read_graph(path).graph.input
    }


def checkpoint_metadata(path):
    with safe_open(path / "model.safetensors" if path.is_dir() else path, "np") as file:
        return {key: json.loads(value) for key, value in file.metadata().items()}


def features(path):
    return {each["name"]: each["features"] for each in checkpoint_metadata(path)["hotrow.tables"]}


def write_config(folder, names, each_table=None, **settings):
    """Of a server with the models that were exported to these subfolders."""
    models = [
        {
            "name": name,
            "checkpoint": f"{name}/model.safetensors",
            "tables": [{"name": table, **(each_table or {})} for table in features(folder / name)],
        }
        for name in names
    ]
    (path := folder / "all.yaml").write_text(json.dumps({"models": models, **settings}))
    return path
