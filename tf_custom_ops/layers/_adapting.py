"""One pass over the data for any number of layers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _arguments, _tables
from tf_custom_ops._tables import Name

if TYPE_CHECKING:
    from tf_custom_ops.layers._base import AdaptableLayer


class Learner(Protocol):
    """Gathers what one layer needs from the batches of a table. It can be pickled."""

    def wanted(self, table: _tables.Table) -> _tables.Wanted: ...

    def update(self, batch: _tables.Batch) -> None: ...

    def merge(self, other: Any) -> None: ...


def adapt(
    layers: Iterable[AdaptableLayer],
    data: Any,
    sample_weight: Any = None,
    *,
    steps: int | None = None,
    verbose: bool = False,
    weighted: bool | None = None,
) -> None:
    """Adapts many layers in one pass over `data`. If it fails, none of them changes.

    >>> bins = tfco.layers.QuantileDiscretization(2, columns=["miles"])
    >>> scaled = tfco.layers.RobustScaling(columns=["delay"])
    >>> tfco.layers.adapt([bins, scaled], {"miles": [90, 200, 800], "delay": [0, 4, 8]})
    >>> scaled({"delay": [12]})["delay"].numpy().tolist()
    [2.0]

    Args:
      layers: Layers of this module, or a dict of them. The other arguments are those of their
        `adapt`; a pair is `(x, y)` unless `weighted` is True.
    """
    adapt_to(
        check_layers(layers),
        open_table(data, sample_weight, weighted, "labels", steps),
        None,
        verbose,
    )


def check_layers(layers: Any) -> list[AdaptableLayer]:
    layers = layers.values() if isinstance(layers, Mapping) else layers
    listed = list(layers) if isinstance(layers, Iterable) else [layers]
    for layer in listed or [listed]:
        if not hasattr(layer, "_new_learner"):
            raise TypeError(f"layers must be layers of tfco.layers, got {layer!r}")
    return listed


def open_table(
    data: Any, weights: Any, weighted: bool | None, pairs: _tables.Pairs, steps: int | None
) -> _tables.Table:
    if steps is not None:
        steps = _arguments.check_integer(steps, "steps", 1, tf.int64.max)
    if isinstance(data, keras.utils.PyDataset):
        data = map(data.__getitem__, range(len(data)))
    elif (
        isinstance(data, tuple)
        and not weighted
        and np.ndim(next(iter(data), 0)) > 0
        and not _tables.is_table(data[0])
    ):
        raise TypeError("data is a tuple of arrays: pass x alone, and weights as sample_weight")
    return _tables.Table(data, weights=weights, weighted=weighted, pairs=pairs, steps=steps)


def feed(learners: Sequence[Learner], table: _tables.Table, verbose: bool = False) -> None:
    wanted = _tables.Wanted.by_any(learner.wanted(table) for learner in learners)
    for batch in table.batches(wanted, verbose=verbose):
        for learner in learners:
            learner.update(batch)


def conclude(layers: Sequence[AdaptableLayer], learners: Sequence[Learner]) -> None:
    results = [layer._conclude(learner) for layer, learner in zip(layers, learners, strict=True)]
    for layer, (layout, _) in zip(layers, results, strict=True):
        layer._check_fits(layout)
    for layer, result in zip(layers, results, strict=True):
        layer._assign(*result)


def adapt_to(
    layers: Sequence[AdaptableLayer],
    table: _tables.Table,
    columns: Sequence[Name] | None,
    verbose: bool,
) -> None:
    learners = [layer._new_learner(table, columns) for layer in layers]
    feed(learners, table, verbose)
    conclude(layers, learners)
