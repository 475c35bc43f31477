"""A Publisher finds exactly what has changed, and a server then gives the model's answers."""

import copy
import tracemalloc

import numpy as np
import pytest
import torch
from peers import fbgemm_tbe, quantise
from torch import nn
from torchrec.quant import embedding_modules as quantised
from trainers import (
    DIM,
    NO_KEY,
    batch_of,
    catch_up,
    ids_in,
    managed,
    meet,
    read_delta,
    rows_of,
    serving,
    slots_of,
    swap_slots,
)

import hotrow
from hotrow.export import contents_of


def served(client, ids, feature="item"):
    return torch.tensor(client.lookup({feature: list(ids)})[feature])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_only_the_changed_rows_of_plain_tables_are_sent(dtype, folder):
    model = {
        "item": nn.Embedding(3000, 1024, dtype=dtype),  # It has several blocks.
        "genre": nn.EmbeddingBag(5, 1, padding_idx=0, dtype=dtype),
        "still": nn.Embedding(5, 3, dtype=dtype),
    }
    publisher = hotrow.Publisher(model, folder)
    assert publisher.publish() == publisher.publish() == (1, 0)
    assert not (folder / "1" / "deltas").exists()
    changed = [0, 1023, 1024, 2048, 2999]
    model["item"].weight.data[changed, -1] += 1
    model["genre"].weight.data[[0, 4]] += 1
    with serving(folder) as client:
        published = catch_up(publisher, client)
        assert torch.equal(served(client, changed), model["item"].weight[changed].float())
    assert ids_in(folder, published) == {"item.ids": changed, "genre.ids": [0, 4]}
    assert published == publisher.publish() == (1, 1)


def test_keys_come_go_and_come_back(folder):
    model = managed()
    publisher = hotrow.Publisher(model, folder)
    publisher.publish()  # No row has a key yet.
    early, late = range(-(2**62), -(2**62) + 16), range(100, 108)
    with serving(folder) as client:
        meet(model, early)
        assert ids_in(folder, catch_up(publisher, client)) == {"item.ids": list(early)}

        meet(model, late)  # Slots change hands, and no row changes.
        evicted = sorted(set(early) - slots_of(model).keys())
        expected = {"item.ids": list(late), "item.deletes": evicted}
        assert len(evicted) == len(late)
        assert ids_in(folder, catch_up(publisher, client)) == expected
        assert torch.equal(served(client, evicted), rows_of(model)[[-1] * len(evicted)])

        meet(model, evicted)
        assert ids_in(folder, catch_up(publisher, client))["item.ids"] == evicted
        assert hotrow.verify(model, client, [{"item": [*early, *late]}]) == 1


def test_a_key_that_moves_is_sent_only_if_its_values_change(folder):
    model = managed()
    meet(model, [10, 20, 30])
    publisher = hotrow.Publisher(model, folder)
    publisher.publish()
    first, second = slots_of(model)[10], slots_of(model)[20]
    swap_slots(model, first, second)
    rows_of(model)[[first, second]] = rows_of(model)[[second, first]]
    assert publisher.publish() == (1, 0)
    with serving(folder) as client:
        swap_slots(model, first, second)
        assert ids_in(folder, catch_up(publisher, client)) == {"item.ids": [10, 20]}
        empty = min(set(range(16)) - set(slots_of(model).values()))
        swap_slots(model, first, empty)
        assert ids_in(folder, catch_up(publisher, client)) == {"item.ids": [10]}


@pytest.mark.parametrize("keys", [[], [7], range(16)], ids=["empty", "one key", "full"])
def test_the_row_of_unknown_ids_is_published_and_spare_rows_are_not(keys, folder):
    model = managed()
    meet(model, keys)
    publisher = hotrow.Publisher(model, folder)
    publisher.publish()
    rows_of(model).add_(1)
    with serving(folder) as client:
        assert ids_in(folder, catch_up(publisher, client)) == {"item.ids": [*keys, NO_KEY]}
        assert torch.equal(served(client, [999])[0], rows_of(model)[-1])


def test_a_pruned_table_is_updated_through_its_remap(folder):
    def pruned(rows, remap):
        return fbgemm_tbe({"item": rows}, "fp16", index_remapping=[torch.tensor(remap)])

    rows = torch.randn(4, DIM)
    remap = [0, -1, 3, 1, 3, -1]  # Two ids have row 3, and none has row 2.
    publisher = hotrow.Publisher(pruned(rows, remap), folder)
    publisher.publish()
    with serving(folder) as client:
        publisher.model = pruned(rows + 1, remap)
        published = catch_up(publisher, client)
        assert published == (1, 1)
        assert sorted(remap[each] for each in ids_in(folder, published)["item.ids"]) == [0, 1, 3]
        publisher.model = pruned(rows + 1, [0, 2, 3, 1, 3, -1])
        assert catch_up(publisher, client) == (2, 0)


@pytest.mark.parametrize("precision", ["fp8", "int8", "int4", "int2"])
def test_quantised_rows_are_served_exactly(precision, folder):
    rows = torch.randn(200, 16)
    publisher = hotrow.Publisher(fbgemm_tbe({"item": rows}, precision), folder)
    publisher.publish()
    rows[50:] = torch.randn(150, 16)
    rows[50] = 0.25
    publisher.model = fbgemm_tbe({"item": rows}, precision)
    with serving(folder) as client:
        assert catch_up(publisher, client) == (1, 1)
        from_delta = served(client, range(200))
        client.wait_for(*publisher.publish_version())
        assert torch.equal(from_delta, served(client, range(200)))


@pytest.mark.parametrize("precision", ["fp8", "int8"])
def test_codes_that_the_server_would_not_choose_need_a_version(precision, folder):
    model = fbgemm_tbe({"item": torch.randn(9, 16)}, precision)
    publisher = hotrow.Publisher(model, folder)
    publisher.publish()
    [(codes, _)] = model.split_embedding_weights()
    # As fp8, the highest of these is above 240. As int8, they use half of the row's range.
    codes[3] = torch.arange(16) * 8 + 3
    assert publisher.publish() == (2, 0)


@pytest.mark.parametrize("precision", ["int8", "int4", "int2"])
def test_it_knows_which_rows_the_server_would_quantise_differently(precision, folder):
    count = 5000
    offsets = torch.randn(count, 1) * 10 ** (4 * torch.rand(count, 1) - 1)
    rows = (torch.randn(count, 16) + offsets) * 10 ** (-8 * torch.rand(count, 1))
    model = fbgemm_tbe({"item": rows}, precision)
    [table] = contents_of(model).tables
    [stored] = table.rows.blocks()
    values = table.rows.format.decode(stored)
    version = hotrow.publish_version(model, folder)
    hotrow.publish_delta({"item": (np.arange(count), values)}, folder, version)
    with serving(folder) as client:
        is_exact = (served(client, range(count)).numpy() == values).all(axis=1)
    assert np.array_equal(table.rows.format.survives_decoding(stored), is_exact)
    assert not is_exact.all()


def test_a_quantised_collection_with_keys_takes_deltas(folder):
    def quantised_copy(model):
        model = copy.deepcopy(model)
        inner = quantise(model._embedding_module, quantised.EmbeddingBagCollection, "int8")
        model._embedding_module = inner
        return quantise(model, quantised.QuantManagedCollisionEmbeddingBagCollection, "int8").eval()

    model = managed()
    meet(model, range(16))
    publisher = hotrow.Publisher(quantised_copy(model), folder)
    publisher.publish()
    meet(model, range(100, 104))
    publisher.model = quantised_copy(model)
    with serving(folder) as client:
        sent = ids_in(folder, catch_up(publisher, client))
    assert (sent["item.ids"], len(sent["item.deletes"])) == ([100, 101, 102, 103], 4)


@pytest.mark.parametrize("limit", [1, 100])
def test_a_large_change_is_split_with_its_deletes_first(limit, folder):
    model = {"plain": nn.Embedding(3, 2), "keyed": managed(41)}
    meet(model["keyed"], range(40))
    publisher = hotrow.Publisher(model, folder, max_delta_bytes=limit)
    publisher.publish()
    meet(model["keyed"], range(100, 124))
    for weight in (rows_of(model["keyed"]), model["plain"].weight.data):
        weight.add_(1)
    with serving(folder) as client:
        last = catch_up(publisher, client).delta

    deleted, written = [], []
    for delta in (read_delta(folder, hotrow.Published(1, number)) for number in range(1, last + 1)):
        is_single = all(len(each) == 1 for each in delta.values())
        assert is_single or sum(each.nbytes for each in delta.values()) <= limit
        assert not (written and "item.deletes" in delta)
        deleted += list(delta.get("item.deletes", []))
        written += [*delta.get("item.ids", []), *delta.get("plain.ids", [])]
    keys = slots_of(model["keyed"]).keys()
    assert sorted(deleted) == sorted(set(range(40)) - keys)
    assert sorted(written) == sorted([*keys, NO_KEY, 0, 1, 2])
    assert last > 10


def test_it_keeps_no_copy_of_the_rows(folder):
    model = nn.Embedding(100_000, 256)
    publisher = hotrow.Publisher(model, folder, max_delta_bytes=4 << 20)
    publisher.publish()
    model.weight.data.add_(1)
    tracemalloc.start()
    try:
        publisher.publish()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 32 * len(model.weight)
    assert peak < model.weight.nbytes / 2


def test_publishing_does_not_disturb_training(folder):
    def train(publishes):
        torch.manual_seed(1)
        model = managed()
        publisher = hotrow.Publisher(model, folder)
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(6):
            model(batch_of(torch.randint(40, (8,)).tolist()))[0].values().square().sum().backward()
            optimiser.step()
            if publishes:
                publisher.publish()
        return model.state_dict()

    alone, published = train(False), train(True)
    assert all(np.array_equal(alone[key], published[key]) for key in alone)
