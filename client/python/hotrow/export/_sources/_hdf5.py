"""Reads Keras's .keras and .h5 files, and other HDF5 files of arrays, with h5py."""

import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import h5py

from hotrow._packed import ExportError
from hotrow.export._sources import _keras
from hotrow.export._sources._named_arrays import read_arrays
from hotrow.export._sources._reading import Found, Request, reading


def read(path: Path, request: Request) -> Found:
    """The file stays open for as long as the tables' datasets refer to it."""
    with reading(path, KeyError, RuntimeError):
        if h5py.is_hdf5(path):
            file = h5py.File(path)
            config = json.loads(file.attrs.get("model_config", "{}"))
        else:
            file, config = _open_archive(path)
        items: dict[str, h5py.HLObject] = {}
        file.visititems(items.__setitem__)
        datasets = {key: each for key, each in items.items() if isinstance(each, h5py.Dataset)}
        for key, dataset in datasets.items():
            if dataset.external or dataset.is_virtual:
                raise ExportError(f"{path}: the data of {key!r} is in other files")
        if layers := _keras.find_layers(file, items, config):
            return _keras.read_layers(layers, request)
        named = {key.replace("/", "."): each for key, each in datasets.items() if each.shape}
        return read_arrays(named, lambda name: named[name][()], request)


def _open_archive(path: Path) -> tuple[h5py.File, object]:
    """HDF5 is read out of order, so it is first copied out of the archive."""
    with zipfile.ZipFile(path) as archive, tempfile.NamedTemporaryFile() as copy:
        with archive.open("model.weights.h5") as weights:
            shutil.copyfileobj(weights, copy)
        copy.flush()
        return h5py.File(copy.name), json.loads(archive.read("config.json"))
