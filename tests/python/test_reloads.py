"""Stand-ins and `verify` follow the default model, and notice what a config reload changes.

A mock server passes each call to one of several real ones. Switching between them is a reload that
keeps the version number.
"""

import contextlib
import functools
import json

import grpc
import models
import pytest
import torch
from mock_server import messages, mock_server, services
from peers import assert_agree
from serving import serve

import hotrow
from hotrow import RemoteEmbeddingBagCollection, _torchrec

BATCH = models.batch()


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(1)
    return {
        "first": models.bags(),
        "second": models.bags(),
        "weighted": models.bags(weighted=True),
    }


@pytest.fixture(scope="module")
def real(trained, tmp_path_factory):
    """Gives a stub of a real server that has one model, and starts each server only once."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(checkpoint, settings):
            path = hotrow.export(trained[checkpoint], tmp_path_factory.mktemp(checkpoint))
            model = {"name": "m", "checkpoint": str(path), **json.loads(settings)}
            (config := path.with_name("config.yaml")).write_text(json.dumps({"models": [model]}))
            client = stack.enter_context(serve("--config", config, "--device=cpu"))
            return services.EmbeddingsStub(
                stack.enter_context(grpc.insecure_channel(client.target))
            )

        yield lambda checkpoint, **settings: start(checkpoint, json.dumps(settings))


class Reloadable:
    """Serves `models`, which maps names to stubs. A test reloads by changing it."""

    def __init__(self, mock):
        self.models, self.default_model, self.describes = {}, "ranker", 0
        self.requests = mock.requests
        mock.answer, mock.describe = self._answer, self._describe

    def _answer(self, request, context):
        if not (stub := self.models.get(request.model or self.default_model)):
            context.abort(grpc.StatusCode.NOT_FOUND, "unknown model")
        request.model = "m"
        try:
            return stub.Lookup(request)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())

    def _describe(self):
        self.describes += 1
        reply = messages.DescribeResponse(default_model=self.default_model)
        for name, stub in self.models.items():
            reply.models.extend(stub.Describe(messages.DescribeRequest()).models)
            reply.models[-1].name = name
        return reply


@pytest.fixture
def server(real, monkeypatch):
    """Has the default model "ranker" and another. Only a change makes a stand-in call Describe."""
    monkeypatch.setattr(_torchrec, "_DESCRIBE_SECONDS", 1e9)
    with mock_server() as mock, hotrow.Client(mock.target, timeout=60) as client:
        server = Reloadable(mock)
        server.models = {"other": real("second"), "ranker": real("first")}
        server.client = client
        yield server


def assert_answers_as(remote, module):
    assert_agree(remote(BATCH).values(), module(BATCH).values().detach())


def tables(**changes):
    return [{"name": name, **changes.get(name, {})} for name in ("narrow", "odd", "wide")]


def test_the_default_model_is_used_when_none_is_named(server, trained):
    assert hotrow.verify(trained["first"], server.client) == 1
    like = RemoteEmbeddingBagCollection.like(trained["first"], server.client)
    for remote in (like, RemoteEmbeddingBagCollection(server.client)):
        assert_answers_as(remote, trained["first"])


def test_no_model_is_taken_for_a_default_that_has_no_version(server, trained):
    del server.models["ranker"]
    for use in (hotrow.verify, RemoteEmbeddingBagCollection.like):
        with pytest.raises(LookupError, match="'ranker' has no version yet"):
            use(trained["second"], server.client)


def test_an_unchanged_model_costs_no_further_call(server):
    remote = RemoteEmbeddingBagCollection(server.client)
    lookups, describes = len(server.requests), server.describes
    for _ in range(3):
        remote(BATCH).values().zero_()
    assert (len(server.requests), server.describes) == (lookups + 3, describes)


@pytest.mark.parametrize("follow_latest", [False, True])
def test_a_stand_in_keeps_its_model_when_the_default_changes(server, trained, follow_latest):
    remote = RemoteEmbeddingBagCollection(server.client, follow_latest=follow_latest)
    server.default_model = "other"
    remote.load_state_dict(trained["first"].state_dict())
    assert_answers_as(remote, trained["first"])


def test_a_removed_model_gives_way_to_a_default_that_suits(server, trained, real):
    pinned = RemoteEmbeddingBagCollection(server.client)
    following = RemoteEmbeddingBagCollection(server.client, follow_latest=True)
    del server.models["ranker"]
    with pytest.raises(hotrow.RpcError, match="NOT_FOUND"):
        pinned(BATCH)

    server.default_model = "other"
    assert_answers_as(following, trained["second"])
    with pytest.raises(ValueError, match="no longer has the rows"):
        pinned(BATCH)

    server.models["renamed"], server.default_model = real("first"), "renamed"
    assert_answers_as(pinned, trained["first"])


@pytest.mark.parametrize("follow_latest", [False, True])
@pytest.mark.parametrize(
    ("checkpoint", "change", "message"),
    [
        ("first", {"odd": {"pooling": "sum"}}, "the server's has pooling sum"),
        ("first", {"wide": {"features": ["z"]}}, "feature 'c' must look up one table"),
        ("weighted", {"wide": {"weights": "ignored"}}, "has weights: ignored"),
    ],
)
def test_settings_that_do_not_suit_are_refused_until_they_are_put_back(
    server, trained, real, checkpoint, change, message, follow_latest
):
    batch = models.batch(weighted=True)
    server.models["ranker"] = real(checkpoint)
    remote = RemoteEmbeddingBagCollection(server.client, follow_latest=follow_latest)
    server.models["ranker"] = real(checkpoint, tables=tables(**change))
    for _ in range(2):
        with pytest.raises(ValueError, match=message):
            remote(batch)
    server.models["ranker"] = real(checkpoint)
    assert_agree(remote(batch).values(), trained[checkpoint](batch).values().detach())


def test_a_setting_that_the_probe_does_not_show_is_found_by_describe(server, real, monkeypatch):
    remote = RemoteEmbeddingBagCollection(server.client)
    server.models["ranker"] = real("first", tables=tables(wide={"padding_id": 1}))
    monkeypatch.setattr(_torchrec, "_DESCRIBE_SECONDS", 0)
    with pytest.raises(ValueError, match="as padding"):
        remote(BATCH)


def test_features_that_a_reload_renames_are_found_again(server, trained, real):
    remote = RemoteEmbeddingBagCollection(server.client)
    # "c" now feeds two tables, so the server calls the stand-in's feature "c@wide".
    changed = tables(narrow={"features": ["a", "shared", "c"]})
    for stub in (real("first", tables=changed), real("first")):
        server.models["ranker"] = stub
        assert_answers_as(remote, trained["first"])


@pytest.mark.parametrize("output", [torch.float32, torch.bfloat16])
def test_another_precision_is_accepted(server, real, output):
    remote = RemoteEmbeddingBagCollection(server.client, output_dtype=output)
    for precision in ("int2", "fp8", "int8", "fp32"):
        server.models["ranker"] = real("first", precision=precision)
        fresh = RemoteEmbeddingBagCollection(server.client, output_dtype=output)
        assert torch.equal(remote(BATCH).values(), fresh(BATCH).values())


def test_another_checkpoint_is_refused_until_its_state_is_loaded(server, trained, real):
    pinned = RemoteEmbeddingBagCollection(server.client)
    following = RemoteEmbeddingBagCollection(server.client, follow_latest=True)
    server.models["ranker"] = real("second")
    assert_answers_as(following, trained["second"])
    with pytest.raises(ValueError, match="no longer has the rows"):
        pinned(BATCH)
    pinned.load_state_dict(trained["second"].state_dict())
    assert_answers_as(pinned, trained["second"])
