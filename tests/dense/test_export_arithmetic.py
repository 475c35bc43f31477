"""A model gives torch's outputs for numbers and sizes that are unlike its example's."""

import numpy as np
import pytest
import torch
from rankers import ids, keyed, module, random_bags, table
from serving import serve

import hotrow

INTEGERS = {
    "hours": lambda a, b: torch.div(a, 3600, rounding_mode="floor"),
    "truncated": lambda a, b: a.div(b.abs() + 1, rounding_mode="trunc"),
    "int32": lambda a, b: a.int().div(7, rounding_mode="floor"),
    "fmod": lambda a, b: a.fmod(97),
    "hash": lambda a, b: (a * 1000003).sum(1) % 1000,
    "product": lambda a, b: a.prod(1) + a[:, 0] ** 5,
    "clamp": lambda a, b: a.clamp(0, 100),
    "in_place": lambda a, b: (a - b).clamp_(min=0),
    "relu": lambda a, b: a.relu(),
    "sign": lambda a, b: a.sign(),
    "maximum": lambda a, b: torch.max(a, b),
    "minimum": lambda a, b: a.minimum(b),
    "latest": lambda a, b: a.max(1).values,
    "earliest": lambda a, b: a.amin(1, keepdim=True),
    "bucket": lambda a, b: (2 ** (a % 24)).log2().floor(),
}

FLOATS = {
    "logaddexp": torch.logaddexp,
    "logsumexp": lambda a, b: a.logsumexp(1),
    "logcumsumexp": lambda a, b: a.logcumsumexp(1),
    "log_probability": lambda a, b: a.clamp(-50, 50).sigmoid().log(),
    "log1p": lambda a, b: a.abs().log1p() * 1e4,
    "remainder": lambda a, b: a % 0.7,
    "bucket": lambda a, b: a.clamp(-99, 99).round() // 0.1,
    "clamp": lambda a, b: a.clamp_min(0),
    "sign": lambda a, b: a.sign(),
    "amax": lambda a, b: a.amax(1),
    "min": lambda a, b: a.min(1).values,
    "sort": lambda a, b: a.clamp(max=1e9).sort(stable=True).values,
    "topk": lambda a, b: a.clamp(max=1e9).topk(2).values,
}


def integers(random):
    values = random.integers(-(2**62), 2**62, (500, 4))
    return torch.tensor(values >> random.choice([0, 20, 29, 30, 31, 58], (500, 1)))


def floats(random):
    values = random.standard_normal((500, 4)) * 10.0 ** random.integers(-6, 7, (500, 1))
    for special in (np.nan, np.inf, -np.inf, 0):
        values[random.random(values.shape) < 0.05] = special
    return torch.tensor(values, dtype=torch.float32)


@pytest.mark.parametrize(("functions", "draw"), [(INTEGERS, integers), (FLOATS, floats)])
def test_values_unlike_the_examples(functions, draw, tmp_path):
    def forward(self, item, a, b):
        return {"rows": self.item(item)} | {name: each(a, b) for name, each in functions.items()}

    random = np.random.default_rng(1)
    a, b = draw(random), draw(random)
    small = torch.arange(1, 13).view(3, 4).to(a.dtype)
    hotrow.export(module(forward, item=table()), tmp_path, example=(ids(3), small, small + 1))
    with serve(tmp_path, "--device=cpu") as client:
        scores = client.score({"item": [1]}, {"a": a, "b": b})
    for name, function in functions.items():
        actual, expected = scores[name], function(a, b).numpy()
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=name, strict=True)


def test_ranking_with_ties_and_with_pythons_functions_of_the_batch_size(tmp_path):
    def forward(self, item, tier):
        rows = self.item(item).view(len(item), -1) / max(len(item), 4)
        return rows, tier.argsort(descending=True), tier.topk(min(3, len(item))).indices

    model = module(forward, item=table())
    hotrow.export(model, tmp_path, example=(ids(3), torch.tensor([0, 1, 2])))
    assert not {"len", "min", "max"} & set(globals())
    with serve(tmp_path, "--device=cpu") as client:
        for samples in (1, 2, 257):
            item, tier = ids(samples), torch.arange(samples) % 3
            rows, order, best = client.score({"item": item}, {"tier": tier}).values()
            np.testing.assert_allclose(rows, model(item, tier)[0].detach(), 1e-5)
            assert order.tolist() == tier.argsort(descending=True, stable=True).tolist()
            assert best.tolist() == order[:3].tolist()


def test_a_samples_row_is_spread_over_its_bag(tmp_path):
    def forward(self, features, x):
        history = features["history"]
        rows = self.item(history.values())
        return rows * x.repeat_interleave(history.lengths(), 0, output_size=len(rows))

    def arguments(samples):
        return keyed({"history": random_bags(samples, 0)}), torch.rand(samples, 1)

    model = module(forward, item=table())
    hotrow.export(model, tmp_path, example=arguments(3))
    features, x = arguments(257)
    with serve(tmp_path, "--device=cpu") as client:
        scores = client.score(features, {"x": x})
    np.testing.assert_allclose(scores["output"], model(features, x).detach(), 1e-5)
