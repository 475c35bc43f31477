"""hotrow.Table, and the files that hold named arrays: NumPy's and HDF5's."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from converting import assert_serves, convert, convert_as_the_server_says, keys, refusal, vectors
from implicit.cpu.als import AlternatingLeastSquares
from serving import serve

import hotrow

IDS, ROWS = keys(), vectors()


@pytest.mark.filterwarnings("ignore:OpenBLAS")
def test_an_als_model_is_one_model():
    model = AlternatingLeastSquares(factors=8, iterations=2, random_state=1)
    model.fit(scipy.sparse.csr_matrix(ROWS > 0, dtype="f4"), show_progress=False)
    model.save("als.npz")
    convert_as_the_server_says("als.npz")
    assert_serves({"user_factors": model.user_factors, "item_factors": model.item_factors})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_ids_go_with_the_matrix_of_their_name(save):
    items, item_ids = np.asfortranarray(vectors(90_000).astype(">f8")), np.arange(90_000) * 3
    users = vectors(90_000)
    arrays = {"item_factors": items, "user_ids": item_ids + 1, "itemIds": item_ids.astype("u4")}
    save("als.npz", user_factors=users, losses=np.ones(3), **arrays)
    assert "Passed over: 'losses'" in convert("als.npz")
    assert_serves({"user_factors": (item_ids + 1, users), "item_factors": (item_ids, items)})


def test_a_list_that_may_be_ids_is_asked_about():
    np.savez("saved.npz", ROWS, IDS)
    assert "--ids arr_0=arr_1" in refusal("saved.npz")
    convert("saved.npz --ids arr_0=arr_1")
    assert_serves({"arr_0": (IDS, ROWS)})
    convert("saved.npz --ignore arr_1")
    assert_serves({"arr_0": ROWS})


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"v": ROWS, "ids": IDS.astype(str)}, "hash each string"),
        ({"v": ROWS, "ids": IDS.astype(object)}, "only unpickling could read"),
        ({"v": ROWS, "ids": IDS.astype(float)}, "must be integers"),
        ({"v": ROWS, "ids": IDS[1:]}, "50 rows, but its ids have the shape (49,)"),
        ({"v": ROWS, "vocabulary": {7: 0}}, "'vocabulary' may hold the ids"),
        ({"a": ROWS, "b": ROWS, "ids": IDS}, "'ids' may hold the ids"),
        ({"item_v": ROWS, "user_ids": IDS}, "'user_ids' may hold the ids"),
        ({"v": ROWS, "item_to_id": np.arange(50)[::-1]}, "'item_to_id' may hold the ids"),
        ({"v": ROWS, "ids": IDS[:, None].astype(float)}, "must be integers"),
        ({"v": ROWS, "pairs": np.c_[IDS, IDS]}, "'pairs' may hold the ids"),
        ({"v": ROWS, "movies": IDS[None]}, "'movies' may hold the ids"),
        ({"v": ROWS, "vocabulary": IDS[2:]}, "'vocabulary' may hold the ids"),
        ({"v": ROWS, "scales": ROWS[:, 0]}, "--ignore scales"),
        ({"codes": ROWS.astype("i1")}, "no embedding tables"),
    ],
)
def test_an_archive_that_would_be_misread_is_refused(arrays, message):
    np.savez("saved.npz", **arrays)
    assert message in refusal("saved.npz")


def test_a_damaged_archive_is_refused():
    np.savez("saved.npz", v=vectors(5000))
    data = Path("saved.npz").read_bytes()
    Path("cut.npz").write_bytes(data[:-50])
    Path("flipped.npz").write_bytes(data[:9000] + bytes([data[9000] ^ 1]) + data[9001:])
    for name in ["cut.npz", "flipped.npz"]:
        assert "is damaged or cut short" in refusal(name)


def test_an_npy_file_with_ids_in_another():
    np.save("item.npy", ROWS)
    np.save("ids.npy", IDS)
    convert("item.npy --ids ids.npy")
    assert_serves({"item": (IDS, ROWS)})


def test_an_hdf5_file_of_arrays():
    with h5py.File("saved.h5", "w") as file:
        file.create_dataset("item/vectors", data=ROWS, compression="gzip")
        file["item/ids"] = IDS
    convert_as_the_server_says("saved.h5")
    assert_serves({"item.vectors": (IDS, ROWS)})


def test_ids_in_an_hdf5_attribute():
    with h5py.File("saved.h5", "w") as file:
        file["item"] = ROWS
        file["item"].attrs["ids"] = IDS
    convert("saved.h5")
    assert_serves({"item": (IDS, ROWS)})


@pytest.mark.filterwarnings("ignore:Custom dtypes are saved")
def test_objects_in_numpys_files_are_named_as_that():
    np.save("saved.npy", {"item": ROWS})
    assert "holds Python objects" in refusal("saved.npy")
    np.savez("saved.npz", v=ROWS, ids=IDS.astype(str).astype("T"))
    assert "hash each string" in refusal("saved.npz")


def test_the_frames_and_columns_of_pandas_and_arrow():
    frame = pd.DataFrame(ROWS, index=IDS)
    tables = {
        "frame": hotrow.Table(frame),
        "nullable": hotrow.Table(frame.astype("Float32"), features=None),
        "series": hotrow.Table(pd.Series(list(ROWS), IDS)),
        "stated": hotrow.Table(pd.DataFrame(ROWS, IDS + 1), dict.fromkeys(IDS.tolist()).keys()),
        "arrow": hotrow.Table(pa.chunked_array([ROWS.tolist()]), pa.array(IDS)),
    }
    hotrow.export(tables, "exported", exclude=None)
    assert_serves(dict.fromkeys(tables, (IDS, ROWS)))
    with pytest.raises(TypeError, match="a name must be a string, not 0"):
        hotrow.export({0: tables["frame"]}, "refused")


def test_tables_of_any_kind_of_array_beside_a_module():
    module = torch.nn.Embedding(5, 3)
    unsigned = [2**64 - 2 - i for i in range(50)]
    frame = pd.DataFrame({"id": IDS, "v": list(ROWS)})
    halves = torch.tensor(ROWS).bfloat16()
    tables = {
        "keyed": hotrow.Table(ROWS, ids=IDS, pooling="none"),
        "lists": hotrow.Table(ROWS.tolist(), unsigned, features=["a", "b"]),
        "series": hotrow.Table(frame.v, frame.id),
        "frame": hotrow.Table(pd.DataFrame(ROWS.astype("f8"))),
        "tensor": hotrow.Table(halves, torch.tensor(IDS)),
        "module": module,
    }
    hotrow.export(tables, "exported")
    a = np.array(unsigned, "u8"), ROWS
    expected = {"keyed": (IDS, ROWS), "a": a, "b": a, "series": (IDS, ROWS), "frame": ROWS}
    features = assert_serves(expected | {"tensor": (IDS, halves), "module": module.weight})
    assert [features[name].pooling for name in ("keyed", "frame")] == ["none", "sum"]


def test_a_tables_own_setting_comes_before_that_for_all():
    tables = {
        "a": hotrow.Table(ROWS, precision="fp16", unknown_ids="first_row"),
        "b": hotrow.Table(ROWS),
    }
    hotrow.publish_version(tables, "versions", precision="int4", unknown_ids="zero")
    with serve("versions", "--device=cpu") as client:
        assert [each.precision for each in client.describe().model().features] == ["fp16", "int4"]
        answer = client.lookup({"a": [50], "b": [50]})
        np.testing.assert_array_equal(answer["a"], ROWS[:1].astype("f2"))
        assert not answer["b"].any()


def test_a_server_can_be_verified_against_arrays():
    ids, rows = np.arange(2000) * 3, vectors(2000)
    tables = {"item": hotrow.Table(rows, ids, padding_id=3)}
    hotrow.export(tables, "exported", precision="int8")
    with serve("exported", "--device=cpu") as client:
        assert hotrow.verify(tables, client, every_id=True) == 1
        with pytest.raises(hotrow.VerificationError, match="its pooling is 'mean'"):
            hotrow.verify({"item": hotrow.Table(rows, ids, pooling="mean")}, client)
        rows[2, 5] += 0.5
        with pytest.raises(hotrow.VerificationError, match="for the id 6, column 5"):
            hotrow.verify(tables, client, every_id=True)


def test_a_publisher_follows_arrays():
    ids, rows = IDS.copy(), ROWS.copy()
    publisher = hotrow.Publisher({"item": hotrow.Table(rows, ids)}, "versions")
    publisher.publish()
    ids[3], rows[3:5] = 7, 1
    assert publisher.publish() == (1, 1)
    with serve("versions", "--device=cpu") as client:
        client.wait_for(1, 1)
        assert publisher.verify(client) == 1
        np.testing.assert_array_equal(client.lookup({"item": ids})["item"], rows)
        with pytest.raises(hotrow.RpcError):
            client.lookup({"item": IDS[3:4]})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (hotrow.Table(ROWS[0]), "must be a dense matrix of floats"),
        (hotrow.Table(ROWS.astype("i1")), "must be a dense matrix of floats"),
        (hotrow.Table(scipy.sparse.csr_matrix(ROWS)), "must be a dense matrix of floats"),
        (hotrow.Table(np.ma.masked_less(ROWS, 0)), "with no gaps"),
        (hotrow.Table([[1.0], [2.0, 3.0]]), "not a regular array"),
        (hotrow.Table(pd.DataFrame(ROWS).reset_index(names="item")), "'item' may hold ids"),
        (hotrow.Table(pd.DataFrame(ROWS[:2], ["a", "b"])), "hash each string"),
        (hotrow.Table(ROWS[:2], ["a", "b"]), "hash each string"),
        (hotrow.Table(ROWS[:2], pd.Series(["a", "b"])), "hash each string"),
        (hotrow.Table(ROWS[:2], [1, 2**64]), "integers of at most 64 bits"),
        (hotrow.Table(ROWS[:2], [1, 2**64 - 1]), "cannot be a key"),
        (hotrow.Table(ROWS[:2], [1, 2**63 - 1]), "cannot be a key"),
        (hotrow.Table(ROWS, pooling="max"), "not one of sum, mean, none"),
        (hotrow.Table(ROWS, precision="int3"), "not one of fp32"),
        (hotrow.Table(ROWS, padding_id=-2), "no id -2"),
    ],
)
def test_a_bad_table_is_refused(table, message):
    with pytest.raises(hotrow.ExportError, match=message):
        hotrow.export({"item": table}, "exported")
    assert not Path("exported").exists()
