"""Verifying finds a server that lacks one new key among many, or has kept one evicted key."""

import pytest
import torchrec
from trainers import catch_up, managed, meet, rows_of, serving, slots_of

import hotrow

KEYS = range(1000, 5000)


@pytest.fixture
def publisher(folder):
    """Its version has no keys, so all that a server knows of them comes from a delta."""
    publisher = hotrow.Publisher(managed(len(KEYS) + 1), folder)
    publisher.publish()
    meet(publisher.model, KEYS, batch=400)
    publisher.publish()
    return publisher


def test_a_server_that_lacks_the_last_delta_fails(publisher, folder):
    model = publisher.model
    with serving(folder, poll_interval="1h") as client:
        assert hotrow.verify(model, client, every_id=True) == publisher.verify(client) == 1
        rows_of(model)[slots_of(model)[3456]] += 1
        publisher.publish()
        with pytest.raises(hotrow.VerificationError, match=r"\[3456\]"):
            publisher.verify(client)
        with pytest.raises(hotrow.VerificationError, match=r"\[3456\]"):
            hotrow.verify(model, client, every_id=True)


def test_a_sample_finds_a_server_that_lacks_many_new_keys(publisher, folder):
    with serving(folder, poll_interval="1h") as client:
        meet(publisher.model, range(10**6, 10**6 + 400), batch=400)
        with pytest.raises(hotrow.VerificationError, match=r"\[1000\d{3}\]"):
            hotrow.verify(publisher.model, client)


@pytest.mark.parametrize("fault", ["kept", "lost"])
def test_a_key_that_the_server_has_wrong_is_named(fault, publisher, folder):
    model = publisher.model
    meet(model, [77_777])
    [evicted] = set(KEYS) - slots_of(model).keys()
    with serving(folder) as client:
        catch_up(publisher, client)
        if fault == "kept":
            key, updates, deletes = evicted, {"item": ([evicted], rows_of(model)[:1])}, {}
        else:
            key, updates, deletes = 77_777, {}, {"item": [77_777]}
        client.wait_for(1, hotrow.publish_delta(updates, folder, 1, deletes=deletes))
        with pytest.raises(hotrow.VerificationError, match=rf"\[{key}\]"):
            publisher.verify(client)
        with pytest.raises(hotrow.VerificationError, match=rf"\[{key}\]"):
            hotrow.verify(model, client, [{"item": [evicted]}], every_id=True)


def test_tables_that_share_a_feature_are_checked_on_the_ids_that_both_have(folder):
    sizes = {"short": 5, "long": 50}
    configs = [
        torchrec.EmbeddingBagConfig(n, 4, name, feature_names=["f"]) for name, n in sizes.items()
    ]
    publisher = hotrow.Publisher(model := torchrec.EmbeddingBagCollection(configs), folder)
    publisher.publish()
    model.embedding_bags["long"].weight.data.add_(1)
    with serving(folder) as client:
        assert catch_up(publisher, client) == (1, 1)
