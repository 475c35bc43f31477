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


def test_a_shared_layer_does_not_shift_the_names_of_the_others():
    """Keras 2 saves it once and names no group, and may or may not skip its number afterwards."""
    shared, own = layers.Embedding(5, 5, name="shared"), layers.Embedding(5, 5, name="own")
    ids, inner = keras.Input((1,), dtype="int32"), keras.Input((1,), dtype="int32")
    first = keras.Sequential([shared], name="first")
    second = keras.Model(inner, layers.Add()([shared(inner), own(inner)]), name="second")
    model = keras.Model(ids, layers.Add()([first(ids), second(ids)]))

    def as_keras_2(file):
        file.visititems(lambda _, each: each.attrs.clear())
        file["layers/functional/layers"].move("embedding_1", "embedding")

    for change in [lambda file: file.visititems(lambda _, each: each.attrs.clear()), as_keras_2]:
        model.save("m.keras")
        rewrite("m.keras", change)
        convert("m.keras")
        assert_serves({"shared": rows_of(shared), "own": rows_of(own)})


def test_layers_whose_names_are_lost_are_not_named_as_if_they_were_known():
    late, early = (layers.Embedding(4, 4, name=name) for name in ["embedding_1", "embedding"])
    ids = keras.Input((1,), dtype="int32")
    keras.Model(ids, layers.Add()([late(ids), early(ids)])).save_weights("m.weights.h5")
    with h5py.File("m.weights.h5", "r+") as file:
        file.visititems(lambda _, each: each.attrs.clear())
    assert "numbered in the order of model.layers" in convert("m.weights.h5")
    assert_serves({"layers.embedding": rows_of(late), "layers.embedding_1": rows_of(early)})


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_names_that_other_things_have_too(name):
    item, optimizer = layers.Embedding(4, 2, name="item"), layers.Embedding(3, 2, name="optimizer")
    head = keras.Sequential([layers.Dense(2, name="item")], name="head")
    ids = keras.Input((1,), dtype="int32")
    keras.Model(ids, head(layers.Add()([item(ids), optimizer(ids)]))).save(name)
    table = convert(name).partition(":")[0]
    assert_serves({table: rows_of(item), "optimizer": rows_of(optimizer)})


def test_bfloat16_in_a_folder():
    item = layers.Embedding(4, 2, name="item", dtype="bfloat16")
    keras.Sequential([keras.Input((1,), dtype="int32"), item]).save("model", zipped=False)
    convert_as_the_server_says("model")
    assert_serves({"item": rows_of(item)})


def test_a_vocabulary_beside_the_weights_is_never_ignored(trained):
    trained[0].save("m.keras")
    with zipfile.ZipFile("m.keras", "a") as archive:
        archive.writestr("assets/to_rows/vocabulary.txt", "10\n20")
    assert "layer 'to_rows' maps raw ids to rows" in refusal("m.keras")


def test_weights_in_shards_are_refused(trained):
    trained[0].save_weights("m.weights.json", max_shard_size=1e-7)
    for name in ["m.weights.json", "m_00000.weights.h5"]:
        assert "saved in shards" in refusal(name)
