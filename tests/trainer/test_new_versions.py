"""A change that no delta can make leads to a version or to an error, and never to stale answers."""

import logging

import pytest
import torch
from torch import nn
from trainers import DIM, batch_of, catch_up, managed, meet, rows_of, serving, slots_of, swap_slots

import hotrow


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda model: model.update(more=nn.Embedding(2, 2)), "the list of tables"),
        (lambda model: model.update(item=nn.EmbeddingBag(10, 4)), "the number of rows"),
        (lambda model: model.update(item=nn.EmbeddingBag(9, 5)), "`dim`"),
        (lambda model: model["item"].half(), "`precision`"),
        (lambda model: setattr(model["item"], "mode", "sum"), "`pooling`"),
        (lambda model: setattr(model["item"], "padding_idx", 2), "`padding_id`"),
    ],
)
def test_other_shapes_and_settings_make_a_version(change, reason, folder, caplog):
    model = {"item": nn.EmbeddingBag(9, 4)}
    publisher = hotrow.Publisher(model, folder)
    publisher.publish()
    change(model)
    with caplog.at_level(logging.INFO, "hotrow"):
        assert publisher.publish() == (2, 0)
    assert reason in caplog.text
    model["item"].weight.data[1] += 1
    assert publisher.publish() == (2, 1)


def test_another_key_in_the_row_of_unknown_ids_makes_a_version(folder):
    model = managed()
    meet(model, [5, 6])
    publisher = hotrow.Publisher(model, folder)
    publisher.publish()
    swap_slots(model, slots_of(model)[5], len(rows_of(model)) - 1)
    with serving(folder) as client:
        assert catch_up(publisher, client) == (2, 0)
        rows_of(model).add_(1)
        assert catch_up(publisher, client) == (2, 1)


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = managed()
        self.dense = nn.Linear(DIM, 1)
        self.temperature = 1.0

    def forward(self, features):
        return self.dense(self.items(features)[0].values()) / self.temperature


def test_with_a_dense_half_only_the_tables_change_by_deltas(folder):
    model = Ranker()
    publisher = hotrow.Publisher(model, folder, example=batch_of([1, 2, 3]))
    publisher.publish()
    with serving(folder) as client:
        meet(model.items, [1, 2])
        assert catch_up(publisher, client) == (1, 1)
        model.dense.bias.data += 1
        assert catch_up(publisher, client) == (2, 0)
        model.temperature = 2.0  # It is in no state dict.
        assert catch_up(publisher, client) == (3, 0)
    assert model.training


def test_without_an_example_the_dense_layers_are_not_its_concern(folder):
    model = Ranker()
    publisher = hotrow.Publisher(model, folder)
    publisher.publish()
    model.dense.bias.data += 1
    assert publisher.publish() == (1, 0)


def test_a_table_that_has_diverged_publishes_nothing(folder):
    model = nn.Embedding(9, 2)
    publisher = hotrow.Publisher(model, folder, max_delta_bytes=1)
    publisher.publish()
    model.weight.data.add_(1)[8, 1] = torch.nan
    for call in (publisher.publish, publisher.publish_version):
        with pytest.raises(hotrow.ExportError, match="row 8 holds a NaN"):
            call()
    assert not (folder / "1" / "deltas").exists()
    model.weight.data[8, 1] = 0
    assert publisher.publish() == (1, 9)


def test_a_hook_is_refused_once_it_changes_an_answer(folder):
    model = nn.Embedding(2000, 2)
    model.register_forward_hook(lambda module, ids, rows: rows.clamp(max=100))
    publisher = hotrow.Publisher(model, folder)
    publisher.publish()
    model.weight.data[1234] = 99
    assert publisher.publish() == (1, 1)
    model.weight.data[1234] = 101
    with pytest.raises(hotrow.ExportError, match=r"\[1234\].*it has a hook"):
        publisher.publish()


def test_bad_arguments_are_refused(folder):
    with pytest.raises(ValueError, match="max_delta_bytes"):
        hotrow.Publisher(nn.Embedding(2, 2), folder, max_delta_bytes=0)
    with pytest.raises(ValueError, match="s3://"):
        hotrow.Publisher(nn.Embedding(2, 2), "ftp://bucket/ranker")
    with pytest.raises(hotrow.ExportError, match="no embedding tables"):
        hotrow.Publisher(nn.Linear(2, 2), folder).publish()
    with pytest.raises(TypeError, match="for a saved state dict"):
        hotrow.Publisher(nn.Embedding(2, 2).state_dict(), folder).publish()
