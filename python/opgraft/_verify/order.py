"""Matches the rows of a kernel that writes them in any order, as one that counts with atomics does."""

from collections.abc import Mapping, Sequence

import numpy as np

from .._model.arrays import Array

Groups = Sequence[Mapping[int, int]]
"""For each count, the positions of the outputs that share it, with their counted axes. Their rows move together."""

_FAR = 1e30  # stands for infinity, and its double for NaN, so that differences stay numbers


def groups_of(exact_sizes: Sequence[tuple[int, int] | None]) -> Groups:
    groups: dict[int, dict[int, int]] = {}
    for position, exact in enumerate(exact_sizes):
        if exact:
            groups.setdefault(exact[1], {})[position] = exact[0]
    return list(groups.values())


def sorted_rows(groups: Groups, outputs: Sequence[Array]) -> list[Array]:
    """In an order that depends on their values alone."""
    result = list(outputs)
    for group in groups:
        if (rows := _rows(group, outputs)).size:
            order = np.lexsort(rows.T)
            for position, axis in group.items():
                result[position] = outputs[position].take(order, axis)
    return result


def matched_rows(
    groups: Groups, outputs: Sequence[Array], expected: Sequence[Array], allowed: Sequence[Array]
) -> list[Array]:
    """Each row at the place of the expected one that it is nearest to. Rows are only moved, so no fault is hidden."""
    result = list(outputs)
    for group in groups:
        if all(outputs[at].shape == expected[at].shape for at in group) and any(outputs[at].size for at in group):
            order = _partners(*(_rows(group, arrays) for arrays in (outputs, expected, allowed)))
            for position, axis in group.items():
                result[position] = outputs[position].take(order, axis)
    return result


def _rows(group: Mapping[int, int], arrays: Sequence[Array]) -> Array:
    parts = [np.moveaxis(arrays[position], axis, 0) for position, axis in group.items()]
    flat = [part.reshape(len(part), part.size // max(len(part), 1)).astype(np.float64) for part in parts]
    return np.nan_to_num(np.hstack(flat), nan=2 * _FAR, posinf=_FAR, neginf=-_FAR)


def _partners(got: Array, wanted: Array, allowed: Array) -> Array:
    """For each wanted row, a row of `got`. Only those that lie near it along a random direction are searched."""
    allowed = np.maximum(allowed, np.maximum(np.abs(wanted) * 1e-15, 1e-30))
    weights = np.random.default_rng(0).uniform(1, 2, got.shape[1]) / np.median(allowed, axis=0)
    got_keys, wanted_keys = (got * weights).sum(axis=1), (wanted * weights).sum(axis=1)
    by_key = np.argsort(got_keys)
    order: Array = by_key[np.argsort(np.argsort(wanted_keys))]
    error = (np.abs(got[order] - wanted) / allowed).max(axis=1)
    if error.max() <= 1:
        return order

    # Rounding has changed the order of rows whose keys are close.
    unsettled = np.flatnonzero(error > 1e-3)
    free = np.isin(by_key, order[unsettled])
    reach = (allowed * weights).sum(axis=1)
    starts, stops = (np.searchsorted(got_keys[by_key], wanted_keys + sign * 2 * reach) for sign in (-1, 1))
    for done, row in enumerate(unsettled):
        near = starts[row] + np.flatnonzero(free[starts[row] : stops[row]])
        distances = (np.abs(got[by_key[near]] - wanted[row]) / allowed[row]).max(axis=1)
        if distances.min(initial=np.inf) > 1:  # a wrong result, in which the rest need not be matched
            rest = unsettled[done:]
            order[rest[np.argsort(wanted_keys[rest])]] = by_key[free]
            break
        free[nearest := near[distances.argmin()]] = False
        order[row] = by_key[nearest]
    return order
