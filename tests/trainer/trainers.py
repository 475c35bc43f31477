"""Small models to publish, and ways to see what has been published of them."""

import torch
import torchrec
from safetensors.numpy import load_file
from serving import serve
from torchrec.modules import mc_modules
from torchrec.modules.mc_embedding_modules import ManagedCollisionEmbeddingBagCollection

import hotrow

NO_KEY = 2**63 - 1
DIM = 8


def managed(slots=17):
    """Its table "item" has a key for every slot but the last, and evicts the least recent."""
    configs = [torchrec.EmbeddingBagConfig(slots, DIM, "item", feature_names=["item"])]
    policy = mc_modules.LRU_EvictionPolicy()
    keys = mc_modules.MCHManagedCollisionModule(slots, torch.device("cpu"), policy, 1)
    return ManagedCollisionEmbeddingBagCollection(
        torchrec.EmbeddingBagCollection(configs),
        mc_modules.ManagedCollisionCollection({"item": keys}, configs),
    )


def batch_of(keys):
    lengths = torch.ones(len(keys), dtype=torch.int64)
    return torchrec.KeyedJaggedTensor(["item"], torch.tensor(keys), lengths=lengths)


def meet(model, keys, batch=8):
    """Gives each key a slot, and changes no row. No batch may be longer than a model's first."""
    keys = list(keys)
    for first in range(0, len(keys), batch):
        model(batch_of((keys[first : first + batch] * batch)[:batch]))


def _map_of(model):
    return model._managed_collision_collection._managed_collision_modules["item"]


def slots_of(model):
    keys = _map_of(model)
    slots = zip(keys._mch_sorted_raw_ids.tolist(), keys._mch_remapped_ids_mapping, strict=True)
    return {key: int(slot) for key, slot in slots if key != NO_KEY}


def swap_slots(model, first, second):
    """The keys that have these slots exchange them, and the rows stay where they are."""
    slots = _map_of(model)._mch_remapped_ids_mapping
    was_first, was_second = slots == first, slots == second
    slots[was_first], slots[was_second] = second, first


def rows_of(model):
    return model._embedding_module.embedding_bags["item"].weight.data


def fail_once(monkeypatch, module, name, is_written, after=0):
    """Lets `after` calls pass, and makes the next raise, before or after it has done its work."""
    real = getattr(module, name)
    calls = iter(range(after))

    def failing(*arguments, **options):
        if next(calls, None) is not None:
            return real(*arguments, **options)
        monkeypatch.setattr(module, name, real)
        if is_written:
            real(*arguments, **options)
        raise ConnectionError

    monkeypatch.setattr(module, name, failing)


def step(publisher):
    publisher.model.weight.data[0] += 1
    return publisher.publish()


def add_other_delta(folder):
    hotrow.publish_delta({"embedding": ([5], [[1.0, 2.0]])}, folder, 1)


def read_delta(folder, published):
    return load_file(folder / f"{published.version}/deltas/{published.delta}.safetensors")


def ids_in(folder, published):
    """Returns the delta's lists of ids and of deletes, sorted, by their tensors' names."""
    tensors = read_delta(folder, published)
    return {name: sorted(each.tolist()) for name, each in tensors.items() if each.ndim == 1}


def write_config(folder, poll_interval="20ms"):
    (config := folder.with_suffix(".yaml")).write_text(
        f"poll_interval: {poll_interval}\nmodels: [{{name: ranker, checkpoint: {folder}}}]"
    )
    return config


def serving(folder, **settings):
    """Gives a client of a server that follows the folder."""
    return serve("--config", write_config(folder, **settings), "--device=cpu")


def catch_up(publisher, client):
    """Publishes, and checks that the server then gives the model's answers."""
    published = publisher.publish()
    client.wait_for(*published)
    assert publisher.verify(client) == published.version
    return published
