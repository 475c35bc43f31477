"""The ways in which models call their embedding modules, and what each must be exported as."""

import collections
import dataclasses

import torch
import torchrec
from rankers import DIM, ROWS, bags, ids, keyed, module, random_bags, sequences, table
from torch import nn
from torchrec.inference.modules import quantize_embeddings, quantize_inference_model
from torchrec.modules import mc_embedding_modules, mc_modules
from torchrec.modules.regroup import KTRegroupAsDict
from torchrec.sparse.jagged_tensor import permute_multi_embedding, regroup_kts


@dataclasses.dataclass
class Call:
    """A model's arguments, and the request that has the same values."""

    arguments: object
    features: object
    dense: dict = dataclasses.field(default_factory=dict)
    weights: object = None


@dataclasses.dataclass
class Form:
    model: nn.Module
    call: object  # Makes a Call with so many samples.
    inputs: dict
    outputs: tuple = ("output",)
    tables: dict | None = None
    independent: bool = True


FORMS = {}


def form(make):
    FORMS[make.__name__] = make
    return make


def keyed_call(*keys, weighted=False, shortest=0):
    def call(n):
        features = keyed({key: random_bags(n, shortest) for key in keys}, weighted)
        return Call(features, features)

    return call


def column(tensor):
    return tensor[:, None].tolist()


@form
def one_id_for_each_sample():
    def forward(self, user_id, item_id, unused):
        scores = (self.user(user_id) * self.item(item_id.long()).squeeze(1)).sum(1)
        return scores + torch.ones(unused.shape[0])

    def call(n):
        user, item = ids(n), ids(n, 1).int()
        arguments = {"item_id": item, "user_id": user, "unused": torch.rand(n, 2)}
        return Call(arguments, {"user": column(user), "item": item.tolist()})

    model = module(forward, user=table(), item=table(), for_training=table())
    tables = {name: [name] for name in ("user", "item", "for_training")}
    return Form(model, call, {"user": [None, 1, DIM], "item": [None, 1, DIM]}, tables=tables)


@form
def columns_of_a_float_matrix():
    def forward(self, x):
        rows = [self.tables[i](x[:, i : i + 1].long()) for i in range(2)]
        return self.head(torch.cat([torch.cat(rows, dim=2).flatten(1), x[:, 2:]], dim=1))

    def call(n):
        x = torch.cat([ids(n, 2), torch.randn(n, 3)], dim=1)
        return Call(x, {f"tables.{i}": column(x[:, i].long()) for i in range(2)}, {"x": x})

    model = module(
        forward, tables=nn.ModuleList([table(), table()]), head=nn.Linear(2 * DIM + 3, 1)
    )
    return Form(
        model, call, {"tables.0": [None, 1, DIM], "tables.1": [None, 1, DIM], "x": [None, 5]}
    )


@form
def one_table_for_several_arguments():
    def forward(self, history, pair, target):
        both = self.item(torch.cat([history, target[:, None]], dim=1).t()).mean(0)
        return both * self.item(pair[:, 0]) + self.item(pair[:, 2]) - self.item(history[:, -1])

    def call(n):
        history, pair, target = ids(n, 4), ids(n, 3), ids(n)
        features = {"history": history.tolist(), "target": column(target)}
        features |= {"pair.0": column(pair[:, 0]), "pair.2": column(pair[:, 2])}
        return Call((history, pair, target), features)

    inputs = {"history": [None, 4, DIM]} | {
        name: [None, 1, DIM] for name in ["target", "pair.0", "pair.2"]
    }
    return Form(module(forward, item=table()), call, inputs, tables={"item": ["item", *inputs]})


@form
def modules_that_share_a_table():
    def call(n):
        a, b = ids(n), ids(n)
        return Call((a, b), {"left": column(a), "right": column(b)})

    model = module(lambda self, a, b: self.left(a) * self.right(b), left=table(), right=table())
    model.right.weight = model.left.weight
    inputs = {"left": [None, 1, DIM], "right": [None, 1, DIM]}
    return Form(model, call, inputs, tables={"left": ["left", "right"]})


@form
def a_masked_mean_with_a_tiny_epsilon():
    def forward(self, history, ages):
        weights = (history != 0) * ages
        return (self.item(history) * weights[..., None]).sum(1) / (weights.sum(1, True) + 1e-9)

    def call(n):
        history, ages = ids(n, 3 + n), torch.rand(n, 3 + n)
        history[1:2] = 0
        return Call((history, ages), {"item": history.tolist()}, {"ages": ages})

    inputs = {"item": [None, None, DIM], "item.ids": [None, None], "ages": [None, None]}
    return Form(module(forward, item=table()), call, inputs)


@form
def positions_that_limit_the_length():
    def forward(self, history):
        rows = self.item(history) + self.positions[: history.shape[1]]
        causal = nn.Transformer.generate_square_subsequent_mask(history.shape[1])
        return self.encoder(rows, causal < 0, history == 0, is_causal=True)[:, -1]

    def call(n):
        history = ids(n, 6)
        return Call(history, {"item": history.tolist()})

    layer = nn.TransformerEncoderLayer(DIM, 2, 8, activation="gelu", batch_first=True)
    positions = nn.Parameter(torch.randn(9, DIM))
    model = module(
        forward, item=table(), positions=positions, encoder=nn.TransformerEncoder(layer, 1)
    )
    return Form(model, call, {"item": [None, 6, DIM], "item.ids": [None, 6]})


class Doubled(nn.Embedding):
    def forward(self, input):
        return 2 * super().forward(input)


@form
def tables_that_stay_in_the_graph():
    def forward(self, user, age, tag):
        rows = self.user(user) + self.age(torch.bucketize(age, self.bounds)) + self.tag(tag)
        hashes = torch.stack([user * 7 % 10, tag % 10], dim=1)
        return self.tied(rows + self.hashed(hashes) + self.doubled(tag))

    def call(n):
        user, age, tag = ids(n), torch.rand(n), ids(n)
        return Call((user, age, tag), {"user": column(user)}, {"age": age, "tag": tag})

    model = module(forward, user=table(), age=table(4), tag=table(), doubled=Doubled(ROWS, DIM))
    model.hashed = nn.EmbeddingBag(10, DIM, padding_idx=0)
    model.register_buffer("bounds", torch.tensor([0.2, 0.5, 0.7]))
    model.tied = nn.Linear(DIM, ROWS)
    model.tied.weight = model.tag.weight
    inputs = {"user": [None, 1, DIM], "user.ids": [None, 1], "age": [None], "tag": [None]}
    return Form(model, call, inputs, tables={"user": ["user"]})


@form
def bags_in_matrices():
    def forward(self, recent, tags, weights):
        return self.mean(recent) * self.sum(tags, per_sample_weights=weights)

    def call(n):
        recent, tags, weights = ids(n, 4), ids(n, 3), torch.randn(n, 3)
        recent[:, 2] = 0
        features = {"mean": recent.tolist(), "sum": tags.tolist()}
        return Call((recent, tags, weights), features, weights={"sum": weights.tolist()})

    mean, total = nn.EmbeddingBag(ROWS, DIM, padding_idx=0), nn.EmbeddingBag(ROWS, DIM, mode="sum")
    return Form(
        module(forward, mean=mean, sum=total), call, {"mean": [None, DIM], "sum": [None, DIM]}
    )


@form
def bags_with_offsets():
    def forward(self, words, starts, weights, tags, offsets):
        return (
            self.words(words, starts, weights) + self.tags(tags, offsets) * offsets.diff()[:, None]
        )

    def call(n):
        words, tags = (
            keyed({"": random_bags(n, 1)}, weighted=True)[""],
            keyed({"": random_bags(n, 1)})[""],
        )
        arguments = words.values(), words.offsets()[:-1].long(), words.weights()
        features = {"words": words.to_dense(), "tags": tags.to_dense()}
        return Call(
            (*arguments, tags.values(), tags.offsets().long()),
            {name: [bag.tolist() for bag in each] for name, each in features.items()},
            weights={"words": [each.tolist() for each in words.to_dense_weights()]},
        )

    words = nn.EmbeddingBag(ROWS, DIM, mode="sum")
    model = module(forward, words=words, tags=nn.EmbeddingBag(ROWS, DIM, include_last_offset=True))
    inputs = {"words": [None, DIM], "tags": [None, DIM], "tags.lengths": [None]}
    return Form(model, call, inputs, independent=False)  # The offsets are sums over the samples.


@form
def plain_modules_on_a_keyed_tensor():
    def forward(self, features):
        tags = features["tags"]
        recent = self.last(features["recent"].values().view(-1, 3))
        return (
            self.labels(tags.values(), tags.offsets()[:-1])
            + recent
            + self.user(features["user"].values())
        )

    def call(n):
        lengths = {"tags": (0, 4), "recent": (3, 3), "user": (1, 1)}
        features = keyed({key: random_bags(n, *each) for key, each in lengths.items()})
        return Call(features, features)

    model = module(
        forward, labels=nn.EmbeddingBag(ROWS, DIM), last=nn.EmbeddingBag(ROWS, DIM), user=table()
    )
    inputs = {
        "recent": [None, DIM],
        "recent.ids": [None, 3],
        "tags": [None, DIM],
        "user": [None, 1, DIM],
    }
    tables = {"labels": ["labels", "tags"], "last": ["last", "recent"], "user": ["user"]}
    return Form(model, call, inputs, tables=tables)


def shared_tables(**options):
    second = torchrec.PoolingType.SUM if options else torchrec.PoolingType.MEAN
    configs = [
        torchrec.EmbeddingBagConfig(ROWS, 8, "narrow", feature_names=["a", "both"]),
        torchrec.EmbeddingBagConfig(ROWS, 24, "wide", feature_names=["both"], pooling=second),
        torchrec.EmbeddingBagConfig(ROWS, 8, "other", feature_names=["b"]),
    ]
    return torchrec.EmbeddingBagCollection(configs, **options)


SHARED = {"a+both@narrow+both@wide+b": [None, 48]}


@form
def keyed_access_and_regrouping():
    groups = [["b", "a"], ["both@narrow", "both@wide"]]

    def forward(self, features):
        pooled = self.sparse(features.to(torch.device("cpu")))
        counts = features["b"].lengths().view(features.stride(), 1)
        return {
            "key": pooled["both@wide"] / (1 + counts),
            "dict": (pooled.to_dict()["a"], pooled.values()),
            "regroup": torchrec.KeyedTensor.regroup([pooled], groups),
            "module": self.regroup([pooled]),
            "fbgemm": [
                regroup_kts([pooled], groups)[0],
                permute_multi_embedding([pooled], groups)[1],
            ],
        }

    model = module(forward, sparse=shared_tables(), regroup=KTRegroupAsDict(groups, ["x", "y"]))
    outputs = ["key", "dict.0", "dict.1", "regroup.0", "regroup.1", "module.x", "module.y"]
    outputs += ["fbgemm.0", "fbgemm.1"]
    return Form(model, keyed_call("b", "both", "a"), SHARED | {"b.lengths": [None]}, outputs)


def pooled_values(self, features):
    return self.sparse(features).values().tanh()


@form
def a_weighted_collection():
    model = module(pooled_values, sparse=shared_tables(is_weighted=True))
    return Form(model, keyed_call("a", "b", "both", weighted=True), SHARED)


@form
def a_quantised_collection():
    model = quantize_embeddings(module(pooled_values, sparse=shared_tables()), torch.qint8, True)
    inputs = {"a+both@narrow+b+both@wide": [None, 48]}  # It groups its tables by their pooling.
    return Form(model, keyed_call("a", "b", "both"), inputs)


@form
def a_model_quantised_for_inference():
    model = quantize_inference_model(module(pooled_values, sparse=shared_tables()))
    inputs = {"a+both@narrow+b+both@wide": [None, 48]}
    return Form(model, keyed_call("a", "b", "both"), inputs)


@form
def a_table_in_half_precision():
    config = torchrec.EmbeddingBagConfig(ROWS, DIM, "a", data_type=torchrec.DataType.FP16)
    model = module(pooled_values, sparse=torchrec.EmbeddingBagCollection([config]))

    def call(n):  # torch would round a sum to fp16.
        features = keyed({"a": random_bags(n, 0, 1)})
        return Call(features, features)

    return Form(model, call, {"a": [None, DIM]})


@form
def two_keyed_tensors_and_a_split():
    def forward(self, user, item):
        first, second = item.split([1, 1])
        return self.user(user).values() * self.item(first).values() + self.tag(second).values()

    def call(n):
        user, item = {"u": random_bags(n)}, {"i": random_bags(n), "t": random_bags(n)}
        return Call((keyed(user), keyed(item)), user | item)

    model = module(forward, user=bags("u"), item=bags("i"), tag=bags("t"))
    return Form(model, call, {name: [None, DIM] for name in "uit"})


def managed(kind, collection, configs):
    policy = mc_modules.LFU_EvictionPolicy()
    keys = mc_modules.MCHManagedCollisionModule(ROWS, torch.device("cpu"), policy, 1)
    collisions = mc_modules.ManagedCollisionCollection({configs[0].name: keys}, configs)
    learner = kind(collection, collisions, return_remapped_features=True)
    learner(keyed({configs[0].feature_names[0]: random_bags(20)}))
    return learner


@form
def managed_collisions():
    def forward(self, features):
        pooled, _ = self.pooled(features.permute([0]))
        rows, _ = self.rows(features.permute([1]))
        return pooled.values() + rows["b"].to_padded_dense(3).sum(1)

    pooled, rows = bags("a"), sequences("b")
    kinds = mc_embedding_modules
    model = module(
        forward,
        pooled=managed(
            kinds.ManagedCollisionEmbeddingBagCollection, pooled, pooled.embedding_bag_configs()
        ),
        rows=managed(kinds.ManagedCollisionEmbeddingCollection, rows, rows.embedding_configs()),
    )
    inputs = {"a": [None, DIM], "b": [None, DIM], "b.lengths": [None]}
    return Form(model, keyed_call("a", "b"), inputs, independent=False)


@form
def jagged_rows_and_a_value_for_each_id():
    def forward(self, features, ages):
        rows = self.sparse(features)["a"]
        weighted = rows.values() * (ages * (rows.weights() % 2))[:, None]
        sums = torch.cat([weighted.new_zeros(1, DIM), weighted.cumsum(0)])[rows.offsets().long()]
        longest = rows.to_padded_dense(padding_value=1.0).sum(2)
        return sums[1:] - sums[:-1], longest, weighted

    def call(n):
        features = keyed({"a": random_bags(n, 2)})
        ages = torch.rand(len(features.values()))
        return Call((features, ages), features, {"ages": ages})

    model = module(forward, sparse=sequences("a", need_indices=True))
    inputs = {"a": [None, DIM], "a.ids": [None], "ages": [None], "a.lengths": [None]}
    return Form(model, call, inputs, [f"output_{i}" for i in range(3)], independent=False)


@form
def a_history_of_items_and_their_kinds():
    def forward(self, features):
        rows = self.sparse(features)
        joined = rows["item"].values() * rows["kind"].values()
        history = torchrec.JaggedTensor(joined, lengths=rows["item"].lengths()).to_padded_dense(4)
        return self.recurrent(history)[0][:, -1]

    def call(n):
        items = random_bags(n)
        features = keyed({"item": items, "kind": [[each // 2 for each in bag] for bag in items]})
        return Call(features, features)

    recurrent = nn.GRU(DIM, 4, batch_first=True)
    model = module(forward, sparse=sequences("item", "kind"), recurrent=recurrent)
    inputs = {"item": [None, DIM], "kind": [None, DIM], "item.lengths": [None]}
    return Form(model, call, inputs, independent=False)


@form
def a_sequence_feature_of_one_id():
    def forward(self, features):
        return nn.functional.logsigmoid(1000 * self.sparse(features)["item"].values() - 500)

    def call(n):
        features = keyed({"item": random_bags(n, 1, 1)})
        return Call(features, features)

    return Form(module(forward, sparse=sequences("item")), call, {"item": [None, 1, DIM]})


@form
def one_user_and_many_candidates():
    def forward(self, user, profile, item):
        return self.head(((self.user(user) + profile) * self.item(item)).permute(0, 1))

    def call(n):
        user, profile, item = ids(1), torch.rand(1, DIM), ids(n)
        features = {"user": column(user), "item": column(item)}
        return Call((user, profile, item), features, {"profile": profile})

    model = module(forward, user=table(), item=table(), head=nn.Linear(DIM, 1))
    inputs = {"user": [None, 1, DIM], "item": [None, 1, DIM], "profile": [None, DIM]}
    return Form(model, call, inputs)


@dataclasses.dataclass(frozen=True)
class Context:
    hour: torch.Tensor
    flags: dict


Result = collections.namedtuple("Result", "score best is_high echo nothing")


@form
def inputs_and_outputs_of_several_types():
    def forward(self, user, context, prices, scale=1.0):
        rows = self.user(user) * context.flags["paid"][:, None] + context.hour[:, None] * scale
        rows = rows + prices[0].float() + prices[1].float()
        return Result(rows.sum(1), rows.argmax(1), rows[:, 0] > 0, context.hour, None)

    def call(n):
        user, hour, paid = ids(n), ids(n).int(), torch.rand(n) > 0.5
        prices = [torch.rand(n, 1).half(), torch.rand(n, DIM).bfloat16()]
        dense = {"hour": hour, "flags.paid": paid, "prices.0": prices[0], "prices.1": prices[1]}
        return Call(
            (user, Context(hour, {"paid": paid}), prices, 0.01), {"user": column(user)}, dense
        )

    inputs = {"user": [None, 1, DIM], "hour": [None], "flags.paid": [None]}
    inputs |= {"prices.0": [None, 1], "prices.1": [None, DIM]}
    return Form(module(forward, user=table()), call, inputs, Result._fields[:4])


@form
def a_listwise_ranker_with_a_value_for_the_request():
    def forward(self, item, temperature):
        return (self.item(item).sum(1) / temperature).softmax(0)

    def call(n):
        item, temperature = ids(n), torch.rand([]) + 1
        return Call((item, temperature), {"item": column(item)}, {"temperature": temperature})

    inputs = {"item": [None, 1, DIM], "temperature": []}
    return Form(module(forward, item=table()), call, inputs, independent=False)
