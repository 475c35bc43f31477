"""Parquet files, as PyArrow, pandas and Spark lay them out."""

import decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from converting import assert_serves, convert, convert_as_the_server_says, keys, refusal, vectors
from serving import refusal as server_refusal
from serving import serve

import hotrow

IDS, ROWS = keys(), vectors()
FIXED = pa.FixedSizeListArray.from_arrays(ROWS.ravel(), 12)
WIDE = {f"e{i}": ROWS[:, i] for i in range(12)}


def write(columns, path="items.parquet", **options):
    pq.write_table(pa.table(columns), path, **options)


def spark_vectors(kind=1):
    return pa.array(
        [{"type": kind, "size": 12, "indices": [0], "values": row} for row in ROWS.tolist()]
    )


LISTS = {
    "fixed": FIXED,
    "list": FIXED.cast(pa.list_(pa.float32())),
    "large doubles": FIXED.cast(pa.large_list(pa.float64())),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS),
    "spark": spark_vectors(),
}


@pytest.mark.parametrize("kind", LISTS)
def test_a_column_of_lists(kind):
    write(
        {"title": ["a"] * 50, "itemId": IDS, "year": range(50), "v": LISTS[kind]}, row_group_size=7
    )
    assert "Passed over: 'title', 'year'" in convert_as_the_server_says("items.parquet")
    assert_serves({"items": (IDS, ROWS)})


def test_many_blocks_of_halves():
    ids, rows = np.arange(70_000, dtype="u8") + 2**63, vectors(70_000, 33).astype("f2")
    write({"id": ids, "v": pa.FixedSizeListArray.from_arrays(rows.ravel(), 33)})
    convert("items.parquet")
    assert assert_serves({"items": (ids, rows)})["items"].precision == "fp16"


def test_a_column_for_each_dimension_in_any_order():
    write({"price": ROWS[:, 0], "movie_id": IDS, **dict(sorted(WIDE.items()))})
    convert("items.parquet")
    assert_serves({"items": (IDS, ROWS)})


def test_more_columns_than_are_read_at_once():
    ids, rows = np.arange(9000), vectors(9000, 150)
    write({"id": ids, **{f"dim_{i + 1}": rows[:, i] for i in range(150)}})
    convert("items.parquet")
    assert_serves({"items": (ids, rows)})


def test_a_dimension_that_was_saved_as_integers():
    write({"movie": IDS, **WIDE, "e12": [0] * 50})
    convert("items.parquet")
    assert_serves({"items": (IDS, np.pad(ROWS, [(0, 0), (0, 1)]))})


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(IDS, name="movie"),
        pd.Index(IDS),
        pd.RangeIndex(100, 200, 2, name="movie"),
        pd.RangeIndex(1, 51),
        pd.CategoricalIndex(IDS, name="id"),
    ],
    ids=["named", "unnamed", "range", "unnamed range", "categories"],
)
def test_a_frames_index_is_its_ids(index):
    pd.DataFrame(ROWS, index=index).to_parquet("items.parquet")
    convert("items.parquet")
    assert_serves({"items": (np.asarray(index), ROWS)})


def test_a_shuffled_frame_keeps_its_column_of_ids():
    frame = pd.DataFrame({"item_id": IDS, "embedding": list(ROWS)})
    frame.sample(frac=1, random_state=1).to_parquet("items.parquet")
    convert("items.parquet")
    assert_serves({"items": (IDS, ROWS)})


def test_a_frame_with_no_ids_is_numbered():
    pd.DataFrame(ROWS[:, :3], columns=list("xyz")).to_parquet("items.parquet")
    convert("items.parquet")
    assert_serves({"items": ROWS[:, :3]})


def test_ids_from_a_warehouse_are_decimals():
    write({"ID": [decimal.Decimal(int(each)) for each in IDS], "V": FIXED})
    convert("items.parquet")
    assert_serves({"items": (IDS, ROWS)})


def test_several_columns_of_lists_are_several_tables():
    write({"id": IDS, "text": FIXED, "image": (2 * ROWS).tolist()})
    convert("items.parquet")
    assert_serves({"text": (IDS, ROWS), "image": (IDS, 2 * ROWS)})
    assert "Not exported: 'image'" in convert("items.parquet --tables text")


def test_flags_settle_the_columns_and_the_settings():
    write({"item_id": IDS, "shop_id": range(50), **WIDE})
    assert "--ids item_id" in refusal("items.parquet")
    convert("items.parquet --ids item_id --vectors e3,e1 --features a --pooling mean")
    assert assert_serves({"a": (IDS, ROWS[:, [3, 1]])})["a"].pooling == "mean"


def test_folders_of_parts_make_one_model():
    for name, scale in [("users", 1), ("items", 2)]:
        table = pa.table({"id": IDS, "features": (scale * ROWS).tolist(), "day": IDS % 3})
        pq.write_to_dataset(table, f"als/{name}", ["day"] if name == "users" else None)
        Path(f"als/{name}/_SUCCESS").touch()
    assert "name each table's file or folder" in refusal("als")
    assert "python -m hotrow.export als/items exported" in server_refusal("als/items")
    convert("als/users als/items")
    assert_serves({"users": (IDS, ROWS), "items": (IDS, 2 * ROWS)})


def test_an_unknown_id_is_refused_unless_a_flag_says():
    write({"id": IDS, "v": FIXED})
    convert("items.parquet --unknown-ids zero --precision int8")
    with serve("exported", "--device=cpu") as client:
        assert not client.lookup({"items": [7]})["items"].any()
        assert client.describe().model().features[0].precision == "int8"
    convert("items.parquet")
    with serve("exported", "--device=cpu") as client, pytest.raises(hotrow.RpcError):
        client.lookup({"items": [7]})


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": ["a", "b"], "year": [1, 2], "v": [[1.0], [2.0]]}, "hash each string"),
        ({"sku": ["1", "2"], "v": [[1.0], [2.0]]}, "hash each string"),
        ({"title": ["a", "b"], "year": [1, 2], "v": [[1.0], [2.0]]}, "may hold the ids"),
        ({"id": [1.0, 2.0], "e0": [1.0, 2.0], "e1": [1.0, 2.0]}, "must be integers"),
        ({"id": [1, None], "v": [[1.0], [2.0]]}, "'id' has a null in row 1"),
        ({"id": [5, 5], "v": [[1.0], [2.0]]}, "rows 0 and 1 both have the id 5"),
        ({"id": [5, -1], "v": [[1.0], [2.0]]}, "row 1 has the id -1"),
        ({"id": [1, 2], "v": [[1.0], None]}, "'v' has a null in row 1"),
        ({"id": [1, 2], "v": [[1.0, 2.0], [3.0, None]]}, "'v' has a null in row 1"),
        ({"id": [1, 2], "v": [[1.0, 2.0], [3.0]]}, "1 numbers in row 1, and 2 in row 0"),
        ({"id": [1, 2], "v": [[1.0], [1e300]]}, "row 1 holds a NaN or an infinity"),
        ({"id": [1, 2], "e0": [1.0, None], "e1": [1.0, 2.5]}, "'e0' has a null in row 1"),
        ({"id": [1], "e0": [1.0], "e2": [1.0]}, "not one series without gaps"),
        ({"id": [1], "v": [[1, 2]]}, "has floats, or lists of floats"),
        ({"id": IDS, "v": spark_vectors(kind=0)}, "sparse vectors"),
        ({"id": IDS[:0], "v": FIXED[:0]}, "has no rows"),
    ],
)
def test_what_cannot_be_a_table_is_refused(columns, message):
    write(columns)
    assert message in refusal("items.parquet")


def test_a_damaged_file_and_a_pointer_are_named():
    write({"id": IDS, "v": FIXED})
    Path("cut.parquet").write_bytes(Path("items.parquet").read_bytes()[:-9])
    assert "cut.parquet cannot be read" in refusal("cut.parquet")
    Path("lfs.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in refusal("lfs.parquet")


def test_a_source_is_never_taken_for_the_output(capsys):
    from hotrow.export.__main__ import main

    write({"id": IDS, "v": FIXED})
    write({"id": IDS, "v": FIXED}, "users.parquet")
    assert main(["items.parquet", "users.parquet"]) == 1
    assert "the output comes last" in capsys.readouterr().err


@pytest.mark.parametrize(
    "columns",
    [
        {"column0": range(3, 53), **{f"column{i + 1}": ROWS[:, i] for i in range(3)}},
        {"0": ROWS[:, 0], "1": ROWS[:, 1], "2": ROWS[:, 2], "3": range(3, 53)},
    ],
    ids=["first", "last"],
)
def test_ids_that_are_numbered_like_the_dimensions_are_asked_about(columns):
    write(columns)
    [name] = [name for name, values in columns.items() if isinstance(values, range)]
    assert f"--ids {name} " in refusal("items.parquet")
    convert(f"items.parquet --ids {name}")
    assert_serves({"items": (range(3, 53), ROWS[:, :3])})


def test_ids_that_were_saved_as_floats_are_no_dimension():
    write({"item": np.arange(50.0), "x": ROWS[:, 0], "y": ROWS[:, 1]})
    assert "column 'item' has distinct whole numbers" in refusal("items.parquet")


def test_a_named_index_is_as_likely_as_a_column_of_ids():
    frame = pd.DataFrame({"tmdb_id": range(50), "v": list(ROWS)}, pd.Index(IDS, name="movie"))
    frame.to_parquet("items.parquet")
    assert "may hold the ids" in refusal("items.parquet")
    assert "Ids of 'items': 'movie'" in convert("items.parquet --ids movie")
    assert_serves({"items": (IDS, ROWS)})


def test_vectors_get_the_ids_that_are_named_like_them():
    columns = {"user_id": IDS, "user_vec": FIXED, "item_vec": (2 * ROWS).tolist()}
    write(columns)
    assert "no column is named as the ids of 'item_vec'" in refusal("items.parquet")
    write(columns | {"item_id": IDS + 1})
    convert("items.parquet")
    assert_serves({"user_vec": (IDS, ROWS), "item_vec": (IDS + 1, 2 * ROWS)})


def test_ids_that_the_folder_is_partitioned_by():
    table = pa.table({"item_id": IDS, "year": range(50), "v": ROWS.tolist()})
    pq.write_to_dataset(table, "items", ["item_id"])
    convert_as_the_server_says("items")
    assert_serves({"items": (IDS, ROWS)})


def test_a_range_of_ids_that_no_longer_fits_the_rows_is_refused():
    frame = pd.DataFrame(ROWS, pd.RangeIndex(100, 150, name="movie"))
    pq.write_table(pa.Table.from_pandas(frame).slice(10), "items.parquet")
    assert "does not give every row an integer" in refusal("items.parquet")


def test_parts_as_a_warehouse_unloads_them():
    table = pa.table({"id": IDS, "v": FIXED})
    Path("items").mkdir()
    for number, part in enumerate([table[:0], table[:20], table[20:]]):
        pq.write_table(part, f"items/00000{number}_0")
    Path("items/manifest").write_text("{}")
    convert("items")
    assert_serves({"items": (IDS, ROWS)})


def test_decimal_vectors_in_a_file_that_is_named_for_its_compression():
    write({"id": [7], "v": [[decimal.Decimal("0.5"), decimal.Decimal(-2)]]}, "items.snappy.parquet")
    convert("items.snappy.parquet")
    assert_serves({"items": ([7], [[0.5, -2]])})


def test_a_misspelt_name_to_ignore_is_refused():
    write({"id": IDS, "v": FIXED, "year": range(50)})
    assert "nothing named 'yaer'" in refusal("items.parquet --ignore yaer")
