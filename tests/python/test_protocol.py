"""The package's own codec agrees with protoc's, on every field of the .proto that it handles."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest
import torch
from mock_server import messages

import hotrow
from hotrow import _protocol, _scores, _wire


def assert_complete(*filled):
    """So that a field which is added to the .proto fails here until the package knows it."""
    for message in filled:
        assert {field.name for field, _ in message.ListFields()} == set(
            message.DESCRIPTOR.fields_by_name
        )


def names_of(kind):
    return [field.name for field in dataclasses.fields(kind)]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_request_is_what_protobuf_reads(dtype):
    fields = {
        "features": ["a", "é" * 100],
        "batch_sizes": [1, 300],
        "lengths": [2**32 - 1, 0],
        "ids": [-(2**63), -1, 2**63 - 1],
        "weights": [0.5, -2],
    }
    groups = [["a"], ["b", "a"]]
    expected = messages.LookupRequest(
        model="ranker",
        outputs=[{"features": group} for group in groups],
        dtype=f"DATA_TYPE_{dtype.upper()}",
        model_version=2**64 - 1,
        model_id=2**64 - 3,
        all_shards=True,
        unsigned_ids=[True, False],
        unweighted=[False, True],
        **fields,
    )
    assert_complete(expected, *expected.outputs)
    batch = hotrow.Batch(**fields, unsigned_ids=["a"], unweighted=["é" * 100])
    encoded = _protocol.encode_lookup(
        batch, "ranker", 2**64 - 1, groups, dtype, model_id=2**64 - 3, all_shards=True
    )
    assert messages.LookupRequest.FromString(encoded) == expected


@pytest.mark.parametrize("form", [list, lambda ids: np.array(ids, np.uint64)])
def test_unsigned_keys_keep_their_bits(form):
    batch = hotrow.Batch(["a"], [2], form([1, 2**63 + 1]))
    assert (batch.ids.tolist(), batch.unsigned_ids) == ([1, 1 - 2**63], {"a"})


@pytest.mark.parametrize(
    ("name", "dtype"), [("FLOAT32", np.float32), ("FLOAT16", np.float16), ("BFLOAT16", np.uint16)]
)
def test_a_reply_is_read_in_place(name, dtype):
    values = np.arange(3 * 201).astype(dtype).reshape(3, 201)
    tensor = {"features": ["a", "é"], "dims": [200, 1], "dtype": f"DATA_TYPE_{name}"}
    reply = messages.LookupResponse(
        tensors=[{**tensor, "rows": 3, "data": values.tobytes(), "unpooled": True}, tensor],
        model_version=2**40,
        delta=300,
        highest_delta=301,
        model_id=2**64 - 3,
        fingerprint=2**64 - 2,
    )
    assert_complete(reply, reply.tensors[0])
    encoded = reply.SerializeToString()
    answer = _protocol.decode_lookup(encoded)

    assert (answer.model_version, answer.delta, answer.highest_delta) == (2**40, 300, 301)
    assert (answer.model_id, answer.fingerprint) == (2**64 - 3, 2**64 - 2)
    assert [each.unpooled for each in answer.tensors] == [True, False]
    assert list(answer) == ["a", "é"]
    assert [each.values.shape for each in answer.tensors] == [(3, 201), (0, 201)]
    np.testing.assert_array_equal(answer["a"], values[:, :200], strict=True)
    np.testing.assert_array_equal(answer["é"], values[:, 200:], strict=True)
    assert np.shares_memory(answer["é"], np.frombuffer(encoded, np.uint8))


def sent(values):
    encoded = _scores.encode_score(hotrow.Batch([], [], []), {"x": values}, "", 0)
    return messages.ScoreRequest.FromString(encoded).dense[0]


def named_tensor(name, values, dtype=None):
    dtype = f"DATA_TYPE_{(dtype or values.dtype.name).upper()}"
    return messages.NamedTensor(name=name, shape=values.shape, dtype=dtype, data=values.tobytes())


def test_a_score_request_is_what_protobuf_reads():
    fields = {"features": ["a"], "lengths": [1, 200], "ids": range(201), "weights": [0.5] * 201}
    dense = {"é": np.arange(600, dtype="f4").reshape(2, 300), "n": np.array([[-1]])}
    expected = messages.ScoreRequest(
        sparse={"model": "ranker", "model_version": 3, "model_id": 2**64 - 3, **fields},
        dense=[named_tensor(*each) for each in dense.items()],
    )
    assert_complete(expected, *expected.dense)
    encoded = _scores.encode_score(hotrow.Batch(**fields), dense, "ranker", 3, 2**64 - 3)
    assert messages.ScoreRequest.FromString(encoded) == expected


MATRIX = np.array([[0, 1, 2], [3, 4, 100]])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        *[(MATRIX.astype(kept), MATRIX.astype(kept)) for kept in ["f4", "f2", "i8", "i4", "?"]],
        *[(MATRIX.astype(f">{kept}"), MATRIX.astype(kept)) for kept in ["f4", "f2", "i8", "i4"]],
        *[(MATRIX.astype(wide), MATRIX.astype("f4")) for wide in ["f8", ">f8", np.longdouble]],
        *[(MATRIX.astype(other), MATRIX) for other in ["i1", "i2", "u1", "u2", "u4", "u8"]],
        (np.asfortranarray(MATRIX), MATRIX),
        (np.broadcast_to(7, (2, 2)), np.full((2, 2), 7)),
        (np.array([np.inf, np.nan, 1e-300]), np.array([np.inf, np.nan, 0], "f4")),
        (np.empty((0, 3), "u8"), np.empty((0, 3), "i8")),
        ([[0.5, 1]], np.array([[0.5, 1]], "f4")),
        ([2**63 - 1], np.array([2**63 - 1])),
        ([True], np.array([True])),
        (0.5, np.array(0.5, "f4")),
        (torch.tensor(3), np.array(3)),
        (torch.tensor(MATRIX).T, MATRIX.T),
        (torch.tensor(MATRIX).half()[:, 1], MATRIX.astype("f2")[:, 1]),
        (torch.ones(2, dtype=torch.float64, requires_grad=True) * 2, np.array([2, 2], "f4")),
    ],
)
def test_dense_values_are_sent_in_one_of_the_protocols_types(values, expected):
    assert sent(values) == named_tensor("x", expected)


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x.T, lambda x: x[1, 2]])
def test_bfloat16_is_sent_as_it_is(part):
    bits = part((MATRIX.astype("f4").view("u4") >> 16).astype("u2"))
    tensor = torch.tensor(MATRIX, dtype=torch.bfloat16, requires_grad=True)
    for values in [tensor, MATRIX.astype(ml_dtypes.bfloat16)]:
        assert sent(part(values)) == named_tensor("x", bits, "bfloat16")


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        (["1"], TypeError, "not str"),
        (None, TypeError, "not object"),
        ([1j], TypeError, "not complex"),
        ([2**64], TypeError, "not object"),
        ([2**63], TypeError, "int64 cannot hold"),
        ([1e39], TypeError, "too large for float32"),
        (np.array([1], "M8[s]"), TypeError, "not datetime"),
        (torch.eye(2).to_sparse(), TypeError, "cannot be read as an array"),
        (torch.empty(2, device="meta"), TypeError, "cannot be read as an array"),
        (torch.empty(2, dtype=torch.float8_e5m2), TypeError, "cannot be read as an array"),
        ([[1], [2, 3]], ValueError, "not a regular array"),
    ],
)
def test_dense_values_that_no_type_holds_are_refused_by_name(values, error, message):
    with pytest.raises(error, match=f"dense input 'x': its values .*{message}"):
        sent(values)


@pytest.mark.parametrize(("dense", "message"), [(MATRIX, "a dict of arrays"), ({1: 1}, "a string")])
def test_dense_inputs_must_have_names(dense, message):
    with pytest.raises(TypeError, match=message):
        _scores.encode_score(hotrow.Batch([], [], []), dense, "", 0)


def test_scores_are_read_in_place():
    outputs = {name: MATRIX.astype(name) for name in ["f4", "f2", "i8", "i4", "?"]}
    outputs |= {"scalar": np.array(1.5, "f4"), "empty": np.empty((0, 300), "f4")}
    reply = messages.ScoreResponse(
        outputs=[named_tensor(*each) for each in outputs.items()],
        model_version=2**40,
        delta=300,
        highest_delta=301,
        model_id=2**64 - 3,
        fingerprint=2**64 - 2,
    )
    assert_complete(reply, reply.outputs[0])
    reply.outputs[0].ClearField("dtype")
    encoded = reply.SerializeToString()
    scores = _scores.decode_score(encoded)

    assert (scores.model_version, scores.delta, scores.highest_delta) == (2**40, 300, 301)
    assert (scores.model_id, scores.fingerprint) == (2**64 - 3, 2**64 - 2)
    assert list(scores) == list(outputs)
    for name, values in outputs.items():
        np.testing.assert_array_equal(scores[name], values, strict=True)
    assert np.shares_memory(scores["f4"], np.frombuffer(encoded, np.uint8))


def test_bfloat16_scores_are_numbers_and_an_unknown_type_is_refused():
    bits = np.array([[0x3F80], [0xC020]], "u2")
    reply = messages.ScoreResponse(outputs=[named_tensor("y", bits, "bfloat16")], model_version=2)
    scores = _scores.decode_score(reply.SerializeToString())
    np.testing.assert_array_equal(scores["y"], np.array([[1], [-2.5]], "f4"), strict=True)
    assert repr(scores) == "Scores({'y': (2, 1)}, model_version=2, delta=0)"

    reply.outputs[0].dtype = 99
    with pytest.raises(ValueError, match="output 'y' has a type"):
        _scores.decode_score(reply.SerializeToString())


@pytest.mark.parametrize(("pooling", "bag_length"), [("sum", 1), ("mean", 300), ("none", -1)])
def test_a_description_has_every_field(pooling, bag_length):
    feature = {name: f"its {name}" for name in names_of(hotrow.Feature)}
    feature |= {"table_rows": 2**33, "id_count": 2**34, "dim": 8192, "pooling": pooling}
    feature |= {"is_scored": True, "scored_bag_length": bag_length}
    model = {"name": "ranker", "version": 7, "is_default": True, "fingerprint": 2**63 + 1}
    model |= {"id": 2**63 + 2, "delta": 300, "scoring_error": "no runtime"}
    tensors = {
        "dense_inputs": [{"name": "x", "shape": [-1, 300], "dtype": "DATA_TYPE_BOOL"}],
        "outputs": [{"name": "y"}],
    }
    on_wire = feature | {"pooling": f"POOLING_{pooling.upper()}"}
    reply = messages.DescribeResponse(
        models=[{**model, **tensors, "features": [on_wire]}], device="cpu", default_model="ranker"
    )
    assert_complete(reply, reply.models[0], reply.models[0].features[0])

    expected = hotrow.Model(
        features=(hotrow.Feature(**feature),),
        dense_inputs=(hotrow.TensorSpec("x", (-1, 300), "bool"),),
        outputs=(hotrow.TensorSpec("y", (), "float32"),),
        **model,
    )
    described = _protocol.decode_description(reply.SerializeToString())
    assert described == hotrow.Description((expected,), "cpu", "ranker")


def test_a_description_picks_the_model_that_a_lookup_would():
    old, new = hotrow.Model("a", 1, (), True), hotrow.Model("a", 2, (), False)
    other = hotrow.Model("b", 1, (), True)
    assert hotrow.Description((new, old), "cpu").model() == old
    all_three = hotrow.Description((old, new, other), "cpu")
    assert [all_three.model("a", 2), all_three.model("b")] == [new, other]
    for name, version in [("", 0), ("a", 3), ("c", 0)]:
        with pytest.raises(LookupError, match="one of: 'a' version 1, 'a' version 2, 'b'"):
            all_three.model(name, version)


def test_a_description_picks_by_id_as_a_lookup_would():
    ids = {1: 7, 2: 7, 3: 8, 4: 8, 5: 9}
    loaded = [hotrow.Model("a", version, (), version == 3, id=ids[version]) for version in ids]
    description = hotrow.Description(tuple(loaded), "cpu")
    assert [description.model(model_id=each).version for each in (7, 8, 9)] == [2, 3, 5]
    assert description.model("a", 1, 7).version == 1
    for version, model_id in [(0, 6), (3, 7)]:
        with pytest.raises(LookupError, match=f"with the id {model_id:016x} must pick one of"):
            description.model("a", version, model_id)

    without_id = hotrow.Model("a", 1, (), True)
    assert hotrow.Description((without_id,), "cpu").model(model_id=7) == without_id


@pytest.mark.parametrize("model_id", [-1, 2**64])
def test_an_id_that_does_not_fit_is_refused(model_id):
    with pytest.raises(ValueError, match="model_id must be"):
        _protocol.encode_lookup(hotrow.Batch([], [], []), "", 0, model_id=model_id)


def test_a_description_picks_the_default_model_and_no_other_in_its_place():
    first, second = hotrow.Model("a", 2, (), True), hotrow.Model("b", 1, (), True)
    both = hotrow.Description((first, second), "cpu", default_model="b")
    assert [both.model(), both.model("", 1), both.model("a")] == [second, second, first]
    with pytest.raises(LookupError, match="model='b' and model_version=2"):
        both.model("", 2)
    with pytest.raises(LookupError, match="default model 'b' has no version yet"):
        hotrow.Description((first,), "cpu", default_model="b").model()


def test_a_newer_servers_fields_are_passed_over():
    fixed = _wire.varint(20 << 3 | 1) + bytes(8) + _wire.varint(21 << 3 | 5) + bytes(4)
    encoded = _wire.number(99, 1) + _wire.delimited(98, b"\xff") + fixed + _wire.number(2, 7)
    assert _protocol.decode_lookup(encoded).model_version == 7


def test_lists_of_numbers_need_not_be_packed():
    encoded = _wire.number(2, 300) + _wire.number(2, 1)
    assert _wire.Message(encoded).numbers(2) == tuple(messages.Tensor.FromString(encoded).dims)


def test_a_truncated_reply_is_refused():
    tensor = {"features": ["a"], "dims": [50], "rows": 1, "dtype": 1, "data": bytes(200)}
    encoded = messages.LookupResponse(tensors=[tensor]).SerializeToString()
    for size in range(1, len(encoded)):
        with pytest.raises(ValueError, match="ends inside"):
            _protocol.decode_lookup(encoded[:size])
