"""Gives each row the statistics of its group."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import tensorflow as tf

from tf_custom_ops._analysis import Arrays
from tf_custom_ops._base import Json
from tf_custom_ops._features import _folds, _input_types, _keys
from tf_custom_ops._features._feature import Feature, Keying, Learned, Tensors, require_shapes
from tf_custom_ops._features._group_analyzer import GroupAnalyzer
from tf_custom_ops._features._group_options import Options, layout_of, shape_of
from tf_custom_ops._features._inputs import Inputs
from tf_custom_ops._features._layout import Layout
from tf_custom_ops._groups import Statistic
from tf_custom_ops._tables import Name, Shape


@dataclasses.dataclass
class GroupFeature(Feature):
    """Its layout has the statistics for columns, each as wide as the vectors that it is of."""

    options: Options
    keying: Keying

    def analyzer(self, resumable: bool) -> GroupAnalyzer:
        return GroupAnalyzer(self.options, self.keying, resumable)

    def resumed(self, layout: Layout, state: Sequence[bytes]) -> GroupAnalyzer:
        analyzer = self.analyzer(resumable=True)
        analyzer.restore(layout, state)
        return analyzer

    @property
    def settings(self) -> Json:
        return {
            "statistics": [
                [name, *_kernel_and_parameters(each)]
                for name, each in self.options.statistics.items()
            ],
            "folds": self.options.folds,
            "fold_by": list(self.options.fold_by),
            **self.keying.settings,
        }

    def expected_layout(self, columns: Mapping[Name, Shape]) -> Layout:
        """Goes by the shapes of a table's columns. One that it lacks is taken to hold scalars."""
        rank = len(_rows(columns.get(self.keying.by[0], (None,))))

        def value_shape(statistic: Statistic) -> tuple[int, ...]:
            values = statistic._requests()[0].inputs.get("value")
            shape = columns.get(values.name, ())[rank:] if values and values.takes_vectors else ()
            return () if shape == (1,) or not all(shape) else cast(tuple[int, ...], shape)

        return layout_of({n: value_shape(each) for n, each in self.options.statistics.items()})

    def shapes(self, layout: Layout) -> dict[str, tuple[int, ...]]:
        """Of each statistic of one group."""
        matrices = layout.facts.get("shapes", {})
        vectors = {name: [] if width is None else [width] for name, width in layout.widths.items()}
        return {
            name: (*matrices.get(name, vectors[name]), *shape_of(statistic))
            for name, statistic in self.options.statistics.items()
        }

    def blank(self, layout: Layout) -> Arrays:
        width, folds = sum(map(math.prod, self.shapes(layout).values())), self.options.folds
        by_fold = {"fold_statistics": np.full([folds, 1, width], np.nan)} if folds else {}
        return {"statistics": np.full([1, width], np.nan)} | by_fold | _keys.NO_KEYS

    def check(self, layout: Layout, arrays: Arrays) -> None:
        if list(layout.widths) != list(self.options.statistics):
            raise ValueError(
                f"it has the statistics {list(self.options.statistics)}, got {list(layout.widths)}"
            )
        rows = _keys.count(arrays) + 1
        blank = {name: part.shape for name, part in self.blank(layout).items() if part.ndim > 1}
        require_shapes(
            arrays, {name: (*outer, rows, width) for name, (*outer, _, width) in blank.items()}
        )

    def has_learned(self, tensors: Tensors) -> tf.Tensor:
        return tf.size(tensors["texts"]) > 1

    def output_shape(self, layout: Layout, key_shape: Shape) -> dict[Name, Shape]:
        """Of each statistic, for a column of keys."""
        shapes = self.shapes(layout).items()
        return {name: (*_rows(key_shape), *shape) if shape else key_shape for name, shape in shapes}

    def matrix_shape(self, layout: Layout, key_shape: Shape) -> Shape:
        """Of all statistics side by side."""
        return (*_rows(key_shape), sum(map(math.prod, self.shapes(layout).values())))

    def map(
        self,
        tensors: Tensors,
        layout: Layout,
        inputs: Inputs,
        keys: tf.Tensor,
        fold_by: Mapping[Name, tf.Tensor],
        dtype: str,
    ) -> Inputs:
        """Maps a table to a dict of statistics, and a lone key to all of them side by side."""
        by = self.keying.by
        columns = inputs if isinstance(inputs, Mapping) else {by[0]: inputs}
        rows = tf.cast(self._look_up(tensors, layout, keys, fold_by), dtype)

        shapes, key = self.shapes(layout), columns[by[0]]
        key_shape = tf.shape(key)
        outer = key_shape if key.shape.rank is None else key_shape[: len(_rows(tuple(key.shape)))]
        sizes = list(map(math.prod, shapes.values()))
        if not isinstance(inputs, Mapping):
            return tf.reshape(rows, tf.concat([outer, [sum(sizes)]], 0))
        return {
            name: tf.reshape(part, tf.concat([outer, shape], 0) if shape else key_shape)
            for (name, shape), part in zip(shapes.items(), tf.split(rows, sizes, 1), strict=True)
        }

    def _look_up(
        self, tensors: Tensors, layout: Layout, keys: tf.Tensor, fold_by: Mapping[Name, tf.Tensor]
    ) -> tf.Tensor:
        """Returns a row of statistics for each key. With `fold_by`, those of the other folds."""
        groups = _keys.find(tensors, keys)
        if not fold_by:
            return tf.gather(tensors["statistics"], groups)
        for name, column in fold_by.items():
            dtype = _input_types.narrowest_dtype(column)
            is_large = name in layout.facts.get("needs_float64", ())
            if dtype in ("float16", "bfloat16") or (dtype == "float32" and is_large):
                raise TypeError(
                    f"fold_by column {name!r} has numbers that {dtype} rounds, "
                    "which would move rows to other folds: give it as int64 or float64"
                )
        folds = _folds.fold_of(list(fold_by.values()), self.options.folds or 0)
        return tf.gather_nd(tensors["fold_statistics"], tf.stack([folds, groups], axis=1))

    def check_fits(self, learned: Learned, dtype: str, user: str) -> None:
        """Refuses statistics that overflow `dtype`, or that it cannot tell apart, as times."""
        table, start = learned.arrays["statistics"], 0
        sample = table[:: math.ceil(len(table) / 1024)]
        for name, shape in self.shapes(learned.layout).items() if dtype != "float64" else ():
            values, start = sample[:, start : start + math.prod(shape)], start + math.prod(shape)
            for column in values.T:
                if not (column := np.sort(column[np.isfinite(column)])).size:
                    continue
                lower, upper = column[[len(column) // 4, -1 - len(column) // 4]]
                # A total needs only its leading digits, and a spread below 1 may be noise.
                matters = upper - lower > 1 and not self.options.statistics[name]._is_total
                size, largest = max(abs(lower), abs(upper)), np.abs(column).max()
                if _input_types.is_too_coarse(dtype, size, (upper - lower) * matters, largest):
                    raise ValueError(
                        f"{dtype} is too coarse for the values of statistics[{name!r}], such as "
                        f"{upper}: make {user} with dtype='float64'"
                    )

    def to_table(self, learned: Learned) -> Arrays:
        layout, arrays, _ = learned
        names = [
            name + (str(list(index)) if index else "")
            for name, shape in self.shapes(layout).items()
            for index in np.ndindex(shape)
        ]
        keys = _keys.to_columns(arrays, self.keying.by, layout.facts.get("key_dtypes"))
        return _keys.keys_and_columns(
            keys, dict(zip(names, arrays["statistics"][1:].T, strict=True))
        )


def _rows(key_shape: Shape) -> Shape:
    """Keras gives a column the shape [n, 1], where a vector takes the place of the 1."""
    return key_shape[:-1] if len(key_shape) > 1 and key_shape[-1] == 1 else key_shape


def _kernel_and_parameters(statistic: Statistic) -> list[str | float]:
    [request] = statistic._requests()
    return [request.kernel, *map(float, request.parameters)]
