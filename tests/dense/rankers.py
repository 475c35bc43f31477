"""Whole models to export, each with a maker of its arguments and of the request that has them."""

from dataclasses import dataclass, field

import torch
import torchrec
from torch import nn
from torchrec.models.deepfm import SimpleDeepFMNN
from torchrec.models.dlrm import DLRM, DLRM_DCN

ROWS = 100
DIM = 16


def bags(*features, dim=DIM, **options):
    configs = [
        torchrec.EmbeddingBagConfig(ROWS, dim, f"t_{name}", feature_names=[name], weight_init_max=1)
        for name in features
    ]
    return torchrec.EmbeddingBagCollection(configs, **options)


def sequences(*features, **options):
    config = torchrec.EmbeddingConfig(
        ROWS, DIM, "item", feature_names=list(features), weight_init_max=1
    )
    return torchrec.EmbeddingCollection([config], **options)


def random_bags(samples, shortest=0, longest=5):
    lengths = torch.randint(shortest, longest + 1, (samples,))
    return [torch.randint(ROWS, (length,)).tolist() for length in lengths]


def keyed(features, weighted=False):
    """A KeyedJaggedTensor of each feature's list of bags."""
    every = [bag for each in features.values() for bag in each]
    ids = torch.tensor([each for bag in every for each in bag], dtype=torch.int64)
    lengths = torch.tensor([len(bag) for bag in every], dtype=torch.int32)
    weights = torch.rand(len(ids)) if weighted else None
    return torchrec.KeyedJaggedTensor(list(features), ids, weights, lengths=lengths)


@dataclass
class Request:
    """One user, who has a single bag or row, and some candidates."""

    features: dict
    dense: dict = field(default_factory=dict)

    def repeated(self, samples):
        return Request(
            {name: each * (samples // len(each)) for name, each in self.features.items()},
            {name: each.expand(samples, *each.shape[1:]) for name, each in self.dense.items()},
        )


class DlrmCase:
    independent = True

    def model(self):
        return DLRM(bags("user", "item", "genre"), 13, [32, DIM], [32, 1])

    def request(self, samples):
        counts = {"user": 1, "item": samples, "genre": samples}
        features = {name: random_bags(count) for name, count in counts.items()}
        return Request(features, {"dense_features": torch.randn(samples, 13)})

    def arguments(self, request):
        return request.dense["dense_features"], keyed(request.features)


class DcnCase(DlrmCase):
    def model(self):
        return DLRM_DCN(bags("user", "item", "genre"), 13, [32, DIM], [32, 1], 2, 4)


class DeepFmCase(DlrmCase):
    def model(self):
        tables = bags("user", "item", "genre")
        for weight in tables.parameters():  # Larger ones would make every score 1.
            nn.init.uniform_(weight, -0.3, 0.3)
        return SimpleDeepFMNN(13, tables, 32, 8)


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = bags("user"), bags("item", "genre")
        self.user_tower = nn.Sequential(nn.Linear(DIM + 3, 32), nn.ReLU(), nn.Linear(32, 8))
        self.item_tower = nn.Sequential(nn.Linear(2 * DIM, 8), nn.BatchNorm1d(8), nn.Dropout())

    def forward(self, profile, features):
        user = self.user_tower(torch.cat([self.users(features).values(), profile], dim=1))
        item = self.item_tower(self.items(features).values())
        return {"score": nn.functional.cosine_similarity(user, item), "item_vector": item}


class TwoTowersCase(DlrmCase):
    def model(self):
        return TwoTowers()

    def request(self, samples):
        return Request(super().request(samples).features, {"profile": torch.randn(1, 3)})

    def arguments(self, request):
        return request.dense["profile"], keyed(request.features)


class JaggedAttention(nn.Module):
    """The candidate attends to itself and to the first ten items of a history of any length."""

    def __init__(self):
        super().__init__()
        self.items = sequences("history", "candidate")
        self.attention = nn.MultiheadAttention(DIM, 2, batch_first=True)
        self.head = nn.Linear(2 * DIM, 1)

    def forward(self, features):
        rows = self.items(features)
        candidate = rows["candidate"].values()
        keys = torch.cat([candidate[:, None], rows["history"].to_padded_dense(10)], dim=1)
        padding = torch.arange(11) > rows["history"].lengths()[:, None]
        attended, _ = self.attention(candidate[:, None], keys, keys, key_padding_mask=padding)
        return self.head(torch.cat([attended[:, 0], candidate], dim=1)).squeeze(1)


class JaggedAttentionCase:
    independent = False  # Its rows are not a sample's each, so the server would not join it anyway.

    def model(self):
        return JaggedAttention()

    def request(self, samples):
        return Request({"history": random_bags(1, 2, 14), "candidate": random_bags(samples, 1, 1)})

    def arguments(self, request):
        return (keyed(request.features),)


class PaddedAttention(nn.Module):
    """A transformer over a history that is padded with id 0, then attention by the candidate."""

    def __init__(self):
        super().__init__()
        self.items = nn.Embedding(ROWS, DIM, padding_idx=0)
        self.positions = nn.Embedding(64, DIM)
        self.encoder = nn.TransformerEncoderLayer(DIM, 2, 32, batch_first=True)
        self.attention = nn.MultiheadAttention(DIM, 2, batch_first=True)
        self.head = nn.Linear(DIM, 1)

    def forward(self, history, candidate):
        padding = history == 0
        rows = self.items(history) + self.positions(torch.arange(history.shape[1]))
        rows = self.encoder(rows, src_key_padding_mask=padding)
        query = self.items(candidate).unsqueeze(1)
        attended, _ = self.attention(query, rows, rows, padding, need_weights=False)
        return self.head(attended * query).squeeze()


class PaddedAttentionCase:
    independent = True

    def model(self):
        return PaddedAttention()

    def request(self, samples):
        history = [[*bag, 0, 0] for bag in random_bags(1, 3, 14)]
        return Request({"history": history, "candidate": random_bags(samples, 1, 1)})

    def arguments(self, request):
        history, candidate = map(torch.tensor, request.features.values())
        return history, candidate[:, 0]


CASES = {
    "dlrm": DlrmCase(),
    "dcn": DcnCase(),
    "deepfm": DeepFmCase(),
    "towers": TwoTowersCase(),
    "jagged": JaggedAttentionCase(),
    "padded": PaddedAttentionCase(),
}


def module(forward, **layers):
    """A model whose class has this `forward`, and which has these layers and parameters."""
    model = type("Model", (nn.Module,), {"forward": forward})()
    for name, layer in layers.items():
        setattr(model, name, layer)
    return model


def table(rows=ROWS, **options):
    return nn.Embedding(rows, DIM, **options)


def ids(*shape):
    return torch.randint(ROWS, shape)
