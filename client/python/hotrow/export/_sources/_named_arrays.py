"""Makes tables of a set of named arrays, and gives each the list of ids that belongs to it."""

import shlex
from collections.abc import Callable, Mapping

from hotrow._arrays import Array
from hotrow._packed import ExportError
from hotrow.export._sources._reading import (
    Found,
    Request,
    ids_from,
    is_named_as_ids,
    owner_of,
    passed_over,
)
from hotrow.export._table import Matrix, Table, is_about_a_row_each, is_matrix_of_floats


def read_arrays(
    every: Mapping[str, Matrix], load: Callable[[str], Array], request: Request
) -> Found:
    """`load` reads a whole list of ids, by name."""
    arrays = {name: array for name, array in every.items() if not request.ignores(name)}
    matrices = {
        name: array
        for name, array in arrays.items()
        if is_matrix_of_floats(array) and not (_is_list(array) and is_named_as_ids(name))
    }
    id_lists = {name: _ids_of(name, matrices, arrays, request) for name in matrices}
    wanted = [name for name in matrices if request.wants(name)]
    others = [name for name in arrays if name not in matrices and name not in id_lists.values()]
    for other in others:
        for name in wanted:
            _check_unrelated(other, arrays[other], name, matrices[name], bool(id_lists[name]))
    tables = [
        request.table(name, Table(matrices[name], load(ids) if (ids := id_lists[name]) else None))
        for name in wanted
    ]
    left_out = [name for name in matrices if name not in wanted]
    notes = [note for name in wanted for note in ids_from(name, id_lists[name])]
    return Found(tables, left_out, notes + passed_over([n for n in others if arrays[n].shape]))


def _is_list(array: Matrix) -> bool:
    return bool(array.shape) and array.shape[1:] in ((), (1,))


def _ids_of(
    table: str, matrices: Mapping[str, Matrix], arrays: Mapping[str, Matrix], request: Request
) -> str | None:
    """Returns the name of the table's ids, if a flag or the names leave no doubt of it."""
    if stated := request.options(table).ids:
        if stated not in arrays:
            raise ExportError(f"--ids: there is no array {stated!r}, only {list(arrays)}")
        return stated
    named = [
        name
        for name, array in arrays.items()
        if name not in matrices and _is_list(array) and is_named_as_ids(name)
    ]
    own = [name for name in named if owner_of(name) == owner_of(table)]
    if not own and len(matrices) == 1:
        own = [name for name in named if not owner_of(name) or not owner_of(table)]
    return own[0] if len(own) == 1 else None


def _check_unrelated(name: str, array: Matrix, table: str, matrix: Matrix, has_ids: bool) -> None:
    """Refuses an array that may hold the table's ids, or change what its rows mean."""
    ignore = f"--ignore {shlex.quote(name)} if it has no bearing on lookups"
    has_its_length = _is_list(array) and array.shape[0] == matrix.shape[0]
    if has_its_length and array.dtype.kind == "f" and not is_named_as_ids(name):
        raise ExportError(
            f"{name!r} has a number for each row of {table!r}, such as a scale or a bias, which "
            f"the server would not apply; put it into the matrix, or pass {ignore}"
        )
    # A lone object may be a dict of ids, which only unpickling would show.
    is_object = array.dtype.hasobject and not array.shape and name != "random_state"
    is_like_ids = array.dtype.kind != "f" and any(
        is_about_a_row_each(length, matrix.shape[0]) for length in array.shape
    )
    if not has_ids and (is_like_ids or is_object or (array.shape and is_named_as_ids(name))):
        raise ExportError(
            f"{name!r} may hold the ids of {table!r}; pass --ids "
            f"{shlex.quote(f'{table}={name}')} if it lists the id of each row, or {ignore}"
        )
