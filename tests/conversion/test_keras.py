"""Keras's files. Keras writes them here on its torch backend."""

import json
import os
import zipfile

import h5py
import numpy as np
import pytest
from converting import assert_serves, convert, convert_as_the_server_says, refusal

os.environ["KERAS_BACKEND"] = "torch"
import keras
from keras import layers


def rows_of(layer):
    """What the layer itself gives for each id."""
    return layer(np.arange(layer.input_dim))


@pytest.fixture(scope="module")
def trained():
    """A model with an optimiser's state, and its embeddings by name."""
    user, item = layers.Embedding(5, 3, name="user"), layers.Embedding(7, 3, name="item")
    genre = layers.Embedding(5, 3, mask_zero=True, name="embedding")
    tower = keras.Sequential([item, layers.Dense(3, use_bias=False, name="mix")], name="tower")
    ids = keras.Input((1,), dtype="int32")
    model = keras.Model(ids, layers.Add()([user(ids), tower(ids), genre(ids)]))
    model.compile("adam", "mse")
    model.fit(np.ones((2, 1), "i4"), np.ones((2, 1, 3)), verbose=0)
    return model, {each.name: rows_of(each) for each in (user, item, genre)}


@pytest.mark.parametrize("name", ["m.keras", "m.h5", "m.weights.h5"])
def test_each_form(name, trained):
    model, expected = trained
    (model.save_weights if "weights" in name else model.save)(name)
    assert "Not exported: 'mix'" in convert_as_the_server_says(name)
    assert {each.pooling for each in assert_serves(expected).values()} == {"none"}


def rewrite(path, change_weights=lambda file: None, change_config=lambda config: None):
    with zipfile.ZipFile(path) as archive:
        archive.extractall("parts")
        config = json.loads(archive.read("config.json"))
    with h5py.File("parts/model.weights.h5", "r+") as file:
        change_weights(file)
    change_config(config)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("config.json", json.dumps(config))
        archive.write("parts/model.weights.h5", "model.weights.h5")


def test_names_come_from_the_config_if_the_weights_lack_them(trained):
    """As in the files of Keras 2, where the group `embedding` is not the layer `embedding`."""
    model, expected = trained
    model.save("m.keras")
    rewrite("m.keras", lambda file: file.visititems(lambda _, each: each.attrs.clear()))
    convert("m.keras")
    assert_serves(expected)


def test_a_layer_that_maps_ids_is_never_ignored(trained):
    """Keras can make such a layer only with TensorFlow."""
    model, expected = trained
    model.save("m.keras")
    lookup = {"class_name": "IntegerLookup", "config": {"name": "ids", "vocabulary": [10, 20]}}
    rewrite("m.keras", change_config=lambda config: config["config"]["layers"].append(lookup))
    assert "layer 'ids' maps raw ids to rows" in refusal("m.keras")
    convert("m.keras --ignore ids")
    assert_serves(expected)


class Towers(keras.Model):
    def __init__(self):
        super().__init__()
        self.item = layers.Embedding(4, 2, name="film")
        self.user = layers.Embedding(3, 2, name="user")

    def call(self, ids):
        return self.item(ids) + self.user(ids)


def test_a_subclassed_model_whose_file_hides_a_layers_class():
    model = Towers()
    model(np.zeros(1, "i4"))
    model.save("m.keras")
    assert "Not exported: 'film'" in convert("m.keras")
    assert "--pooling film=none" in refusal("m.keras --tables film")
    convert("m.keras --pooling film=none")
    assert_serves({"film": rows_of(model.item), "user": rows_of(model.user)})


class Scaled(layers.Embedding):
    def call(self, ids):
        return 2 * super().call(ids)


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_a_subclass_of_embedding_is_not_taken_for_one(name):
    keras.Sequential([keras.Input((1,)), Scaled(3, 2, name="item")]).save(name)
    assert "no embedding tables" in refusal(name)


def test_a_quantised_layer_is_refused():
    model = keras.Sequential([keras.Input((1,)), layers.Embedding(3, 2, name="item")])
    model.quantize("int8")
    model.save("m.keras")
    assert "quantised" in refusal("m.keras")
