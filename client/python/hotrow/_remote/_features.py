"""What a stand-in needs of a served model, and the checks that the model has it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hotrow._protocol import Feature, Model
from hotrow._verify import find_feature
from hotrow._wrappers import without_wrappers

REPLACE_THE_WRAPPER = (
    "put a stand-in in place of the whole managed-collision module, as hotrow.remote does, or keep "
    "that and export only the collection inside it"
)

# What the local module does with an id that has no row. "server" leaves it to the server's setting.
UnknownIds = Literal["server", "error", "first_row", "last_row"]


@dataclass(frozen=True)
class LocalFeature:
    """One input of a local module and the table that it looks up. It can be written as JSON.

    Attributes:
        key: Its name in the module's result.
        input: Its name in a KeyedJaggedTensor, or "" if the module takes plain tensors.
        source: The key of the table's tensor in the model's state dict, if that is known.
        rows: The number of ids, and `stored_rows` the number that pruning has left.
        is_weighted: Whether its ids have weights, or None if each call may differ.
        id_maps: The kinds of id map that the served table may have. If there are none, it may
            have any.
        namesakes: The sources of the model's other tables that have the same short name. A served
            table that came from one of them is not this one.
    """

    key: str
    input: str
    table: str
    source: str
    pooling: str
    dim: int
    rows: int
    stored_rows: int | None = None
    padding_id: int | None = None
    is_weighted: bool | None = False
    id_maps: Sequence[str] = ()
    unknown_ids: UnknownIds = "server"
    namesakes: Sequence[str] = ()
    has_max_norm: bool = False

    def find_in(self, model: Model) -> Feature:
        """Returns the served feature that has this one's names, or raises a LookupError."""
        served = find_feature(model, self.table, self.input or None, self.source)
        if self.namesakes and without_wrappers(served.tensor) in self.namesakes:
            raise LookupError(f"model {model.name!r} has {served.tensor}, but not {self.source}")
        return served

    def match_in(self, model: Model) -> Feature:
        """Returns the served feature that gives this one's answers, or raises a ValueError."""
        try:
            served = self.find_in(model)
        except LookupError as error:
            raise ValueError(*error.args) from None
        self._check_id_map(served)
        self._check_shape(served)
        self._check_padding(served)
        self._check_weights(served)
        return served

    def _check_shape(self, served: Feature) -> None:
        if (served.pooling, served.dim) != (self.pooling, self.dim):
            raise ValueError(
                f"table {self.table!r} has pooling {self.pooling} and dim {self.dim}, but the "
                f"server's has pooling {served.pooling} and dim {served.dim}"
            )
        # A pruned table has fewer rows than ids, and a config may give either. A keyed table's
        # size changes, and does not bear on its answers.
        sizes = {self.rows, self.stored_rows}
        if served.id_map != "keys" and sizes.isdisjoint({served.table_rows, served.id_count}):
            raise ValueError(
                f"table {self.table!r} has {self.rows} rows, but the server's has "
                f"{served.table_rows}"
            )

    def _check_padding(self, served: Feature) -> None:
        own = "" if self.padding_id is None else str(self.padding_id)
        if self.pooling != "none" and served.padding_id != own:
            theirs, ours = (f"id {each}" if each else "no id" for each in (served.padding_id, own))
            raise ValueError(
                f"the server's table {served.table!r} leaves out {theirs} as padding, and the "
                f"module leaves out {ours}"
            )

    def _check_weights(self, served: Feature) -> None:
        unsuitable = ("ignored", "unstated") if self.is_weighted else ("required",)
        if self.pooling != "none" and served.weights in unsuitable:
            use = {True: "is", False: "is not", None: "need not be"}[self.is_weighted]
            raise ValueError(
                f"the module {use} weighted, but the server's table {served.table!r} has weights: "
                f"{served.weights}"
            )

    def _check_id_map(self, served: Feature) -> None:
        if self.id_maps and served.id_map not in self.id_maps:
            if "keys" in self.id_maps:
                raise ValueError(
                    f"the module maps raw ids to rows, and the server's table {served.table!r} "
                    "does not; export it with hotrow.export"
                )
            advice = f"; {REPLACE_THE_WRAPPER}" if self.input and served.id_map != "modulo" else ""
            raise ValueError(
                f"the server's table {served.table!r} has id_map {served.id_map}, and the module "
                f"takes the numbers of rows{advice}"
            )
        # The other kinds of unknown id are found before they are sent.
        if self.unknown_ids == "last_row" != served.unknown_ids:
            raise ValueError(
                f"the module gives unknown ids its last row, but the server's table "
                f"{served.table!r} has unknown_ids: {served.unknown_ids}"
            )
