"""What cannot be served is refused with its layer's name, and nothing is written."""

import random
import re

import pytest
import torch
import torchrec
from rankers import DIM, ROWS, bags, ids, keyed, module, sequences, table
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import hotrow
from hotrow.export import _graph_file


@pytest.fixture
def refusal(tmp_path):
    def export(model, example):
        with pytest.raises(hotrow.ExportError) as caught:
            hotrow.export(model, tmp_path / "model", example=example)
        assert not [path for path in tmp_path.rglob("*") if path.is_file()]
        return str(caught.value)

    return export


def with_head(forward, **layers):
    head = module(forward, **layers)
    return module(lambda self, item: self.head(self.item(item)), item=table(), head=head)


def features(*keys, weighted=False):
    return keyed({key: [[1, 2], [3], [4, 5, 6]] for key in keys}, weighted)


def counting(self, x):
    self.calls += 1
    return x


def remembering(self, x):
    self.total = getattr(self, "total", 0) + 1
    return x * self.total


def ones(x):
    return torch.ones(x.shape[0], dtype=torch.int64)


def in_half(self, x):
    with torch.autocast("cpu"):
        return (x @ torch.ones(DIM, 1)).float()


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda self, x: x if x.sum() > 0 else -x, "depends on a tensor's values"),
        (lambda self, x: x + torch.randn_like(x), "draws random numbers"),
        (lambda self, x: nn.functional.dropout(x, 1e-9), "draws random numbers"),
        (lambda self, x: x.view(3, DIM), "needs a variable batch size"),
        (lambda self, x: torch.from_numpy(x.numpy() + 1), "cannot trace it"),
        (lambda self, x: torch.special.zeta(x.abs() + 2, 1.0), "zeta.* cannot be translated"),
        (lambda self, x: x.double().erf().float(), "ONNX Runtime cannot run it"),
        (lambda self, x: torch.cond(x.sum() > 0, torch.neg, torch.abs, (x,)), "torch's cond"),
        (lambda self, x: pack_padded_sequence(x[:, None], ones(x), True).data, "packed sequence"),
        (in_half, "half precision"),
        (counting, "changes a parameter or a buffer"),
    ],
)
def test_a_layer_that_no_graph_can_stand_for(forward, reason, refusal):
    model = with_head(forward)
    model.head.register_buffer("calls", torch.zeros([]))
    message = refusal(model, ids(3))
    assert message.startswith("head: Model: ")
    assert re.search(reason, message)
    assert model.head.calls == 0


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda self, x: x * 2 if x.shape[0] > 5000 else x, "limits the batch size, or branches"),
        (lambda self, x: x / int(x.shape[0]), "limits the batch size"),
        (lambda self, x: x * 2 if x.shape[0] == 1 else x, "for a batch of 1: output"),
        (lambda self, x: x + 1e-4 * torch.compiler.is_compiling(), "in the model, and"),
        (lambda self, x: x + 1e-9 * random.random(), "draws random numbers"),
        (remembering, "differs when it is called again"),
        (lambda self, x: x.double(), "output 'output' is torch.float64"),
        (lambda self, x: (x, "text"), "output 'output_1' is a str"),
        (lambda self, x: {"item": x}, "inputs and outputs would be named 'item'"),
    ],
)
def test_results_that_a_graph_would_not_give(forward, reason, refusal):
    assert reason in refusal(with_head(forward), ids(3))


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda self, x: self.large(x + 1) + self.small(x), "not simply the model's arguments"),
        (lambda self, x: self.large(x.clamp_(max=ROWS)), "not simply the model's arguments"),
        (lambda self, x: self.large(x[:1]) + self.small(x), "not simply the model's arguments"),
        (lambda self, x: self.large(x) @ self.large.weight[:5].T, "also used outside it"),
    ],
)
def test_a_large_table_that_the_server_cannot_look_up(forward, reason, refusal):
    message = refusal(module(forward, large=table(2**18 + 1), small=table()), ids(1))
    assert message.startswith("large: Embedding: ")
    assert reason in message
    assert "at most 16 are kept there" in message


def test_a_model_with_no_lookup_for_the_server(refusal):
    model = module(lambda self, x: self.item(x % 7), item=table())
    assert "no lookup that the server could do; item: Embedding" in refusal(model, ids(3))


def rebuilt(self, kjt):
    return self.sparse(
        torchrec.KeyedJaggedTensor(kjt.keys(), kjt.values() % 50, lengths=kjt.lengths())
    )


def clamped(self, kjt):
    kjt.values().clamp_(max=ROWS)
    return self.sparse(kjt)


def clamped_by_key(self, kjt):
    kjt["a"].values().data.clamp_(max=ROWS)
    return self.sparse(kjt)


def assigned(self, kjt):
    kjt._values = kjt.values() % 50
    return self.sparse(kjt)


@pytest.mark.parametrize("forward", [rebuilt, clamped, clamped_by_key, assigned])
def test_a_keyed_tensor_that_the_model_changes(forward, refusal):
    assert "the model changes it" in refusal(module(forward, sparse=bags("a")), features("a"))


def test_a_collection_whose_weights_are_used_outside_it(refusal):
    def forward(self, kjt):
        return self.sparse(kjt).values() @ self.sparse.embedding_bags["t_a"].weight.T

    message = refusal(module(forward, sparse=bags("a")), features("a"))
    assert message.startswith("sparse: EmbeddingBagCollection: its weights are also used outside")


def test_tables_of_a_collection_that_share_weights(refusal):
    model = module(lambda self, kjt: self.sparse(kjt).values(), sparse=bags("a", "b"))
    model.sparse.embedding_bags["t_a"].weight = model.sparse.embedding_bags["t_b"].weight
    assert "shares its weights" in refusal(model, features("a", "b"))


def test_two_arguments_that_a_request_would_give_one_name(refusal):
    def forward(self, left, right):
        return self.sparse(left).values() * self.sparse(right).values()

    example = features("a"), features("a")
    assert "would both name 'a'" in refusal(module(forward, sparse=bags("a")), example)


def test_weights_that_the_server_would_apply_and_the_model_does_not(refusal):
    def forward(self, kjt):
        return self.bag(kjt["a"].values(), kjt["a"].offsets()[:-1])

    model = module(forward, bag=nn.EmbeddingBag(ROWS, DIM, mode="sum"))
    assert "without the weights of 'a'" in refusal(model, features("a", weighted=True))


def test_a_key_that_no_table_looks_up(refusal):
    def forward(self, kjt):
        return self.sparse(kjt).values() * kjt["b"].lengths()[:, None]

    assert "uses 'b'" in refusal(module(forward, sparse=bags("a")), features("a", "b"))


def test_a_branch_on_the_number_of_ids(refusal):
    def forward(self, kjt):
        rows = self.sparse(kjt)["a"].values()
        return rows if rows.shape[0] < 10**6 else -rows

    assert "number of ids in 'a'" in refusal(module(forward, sparse=sequences("a")), features("a"))


@pytest.mark.parametrize(
    ("name", "dtype", "reason"),
    [
        ("item", torch.float32, "would take that name for a feature"),
        ("item.lengths", torch.int64, "would take that name for a feature"),
        ("price", torch.float64, "dense input 'price' is torch.float64"),
    ],
)
def test_a_dense_input_that_a_request_cannot_bring(name, dtype, reason, refusal):
    model = module(lambda self, x, more: self.item(x) * more[name].float(), item=table())
    assert reason in refusal(model, (ids(3), {name: torch.ones(3, 1, dtype=dtype)}))


@pytest.mark.parametrize(
    ("example", "reason"),
    [
        ((ids(3), ids(3)), "does not fit forward"),
        ({"other": ids(3)}, "does not fit forward"),
        (ids(3).numpy(), "'item' is a ndarray"),
        (ids(3) + ROWS, "item: Embedding: running it on the example failed"),
        (ids(0), "a row or a bag for each sample"),
    ],
)
def test_a_bad_example(example, reason, refusal):
    assert reason in refusal(with_head(lambda self, x: x), example)


def test_a_model_in_float64(refusal):
    message = refusal(with_head(lambda self, x: x.float()).double(), ids(3))
    assert message.startswith("item: Embedding: its rows are float64")


def test_a_graph_that_is_too_large_for_one_file(refusal, monkeypatch):
    monkeypatch.setattr(_graph_file, "_MAX_BYTES", 4000)
    model = with_head(lambda self, x: self.wide(x), wide=nn.Linear(DIM, 100))
    assert "an ONNX file holds 2 GiB" in refusal(model, ids(3))


@pytest.mark.parametrize(
    "combine",
    [lambda user, items: items @ user.T, lambda user, items: items * user.repeat(len(items), 1)],
)
def test_a_model_that_takes_its_user_only_once(combine, refusal):
    def forward(self, user, item):
        return combine(self.user(user), self.item(item))

    model = module(forward, user=table(), item=table())
    assert "takes 'user' once for all samples" in refusal(model, (ids(1), ids(3)))
