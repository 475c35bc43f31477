"""Reads Keras's .keras and .h5 files, and other HDF5 files of arrays, with h5py."""

import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np

from hotrow._packed import ExportError
from hotrow.export._sources import _keras, _keras_layers
from hotrow.export._sources._named_arrays import read_arrays
from hotrow.export._sources._reading import Found, Request, reading

# The files within a .keras archive or folder.
_WEIGHTS, _CONFIG = "model.weights.h5", "config.json"


def read(path: Path, request: Request) -> Found:
    """The file stays open for as long as the tables' datasets refer to it."""
    with reading(path / _WEIGHTS if path.is_dir() else path, KeyError, RuntimeError):
        file, config, assets = _open(path)
        items: dict[str, h5py.HLObject] = {}
        file.visititems(items.__setitem__)
        datasets = {key: each for key, each in items.items() if isinstance(each, h5py.Dataset)}
        for key, dataset in datasets.items():
            if dataset.external or dataset.is_virtual:
                raise ExportError(f"{path}: the data of {key!r} is in other files")
        if layers := _keras_layers.find_layers(file, items, config, assets):
            return _keras.read_layers(layers, request)
        arrays = {key: each for key, each in datasets.items() if each.shape}
        for key, item in {"": file, **items}.items():
            arrays |= {f"{key}/{name}": each for name, each in item.attrs.items() if np.ndim(each)}
        named = {key.strip("/").replace("/", "."): each for key, each in arrays.items()}
        return read_arrays(named, lambda name: named[name][()], request)


def _open(path: Path) -> tuple[h5py.File, object, list[str]]:
    """Returns the weights, any config, and the paths of any other files of a Keras model."""
    if path.is_dir():
        names = [each.relative_to(path).as_posix() for each in path.rglob("*")]
        config = (path / _CONFIG).read_bytes() if _CONFIG in names else b"{}"
        return h5py.File(path / _WEIGHTS), json.loads(config), names
    if h5py.is_hdf5(path):
        file = h5py.File(path)
        return file, json.loads(file.attrs.get("model_config", "{}")), []
    # HDF5 is read out of order, so it is first copied out of the archive.
    with zipfile.ZipFile(path) as archive, tempfile.NamedTemporaryFile() as copy:
        with archive.open(_WEIGHTS) as weights:
            shutil.copyfileobj(weights, copy)
        copy.flush()
        return h5py.File(copy.name), json.loads(archive.read(_CONFIG)), archive.namelist()
