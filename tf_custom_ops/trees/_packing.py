"""Turns a `Forest` into its stored form, in which no rule of any library is left.

Every comparison, rounding and range of missing values becomes boundaries of the form `x <= b`,
where x is the exact input. They divide a feature's values into buckets that no split tells apart.
A split is then a threshold on the bucket, or else a set of buckets.
"""

import json
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tf_custom_ops.trees import _stored
from tf_custom_ops.trees._forest import Forest, Operator
from tf_custom_ops.trees._stored import Kind

_ROUNDINGS: dict[str, np.ufunc] = {"floor": np.floor, "truncate": np.trunc, "exact": np.positive}


class _Nodes(NamedTuple):
    """The nodes of all trees. Children are indices into these arrays."""

    tree: np.ndarray
    number: np.ndarray  # Within its tree.
    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    is_one_of: np.ndarray  # Then its categories go right.
    highest_left: np.ndarray  # Otherwise, the greatest input that goes left.
    missing_left: np.ndarray
    uses_missing_range: np.ndarray
    leaf_id: np.ndarray

    def at(self, indices: np.ndarray) -> "_Nodes":
        return _Nodes(*(field[indices] for field in self))


def to_bytes(forest: Forest) -> bytes:
    """Raises ValueError if the trees are not trees, or do not fit the features and outputs."""
    if forest.base.dtype not in (np.float32, np.float64) or forest.base.ndim != 1:
        raise ValueError(f"base must be a vector of float32 or float64, got {forest.base!r}")
    # A threshold may lie beyond float32, and the number after the greatest is infinity.
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        nodes = _join(forest)
        nodes = nodes.at(_breadth_first(nodes))
        splits = _Splits(forest, nodes)
        width, outputs, values = _leaf_values(forest, nodes.at(nodes.left < 0))
    header = _stored.Header(
        len(forest.features), width, forest.base.itemsize, forest.link, forest.divisor, forest.scale
    )
    arrays = _stored.Arrays(
        base=forest.base,
        column_features=splits.features,
        column_sizes=np.array([len(each) for each in splits.boundaries]),
        boundaries=np.concatenate([[], *splits.boundaries]),
        tree_sizes=np.bincount(nodes.tree),
        tree_outputs=outputs,
        kinds=splits.kinds,
        columns=splits.columns,
        operands=splits.operands,
        leaf_values=values,
        sets=splits.sets,
        description=np.frombuffer(_description_json(forest).encode(), np.uint8),
    )
    return _stored.write(header, arrays)


def floor_to_float32(limits: np.ndarray) -> np.ndarray:
    """Returns the greatest float32 that is at most each limit."""
    with np.errstate(over="ignore", under="ignore"):
        nearest = limits.astype(np.float32)
        return np.where(nearest > limits, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def _highest_input(limits: npt.ArrayLike, dtype: type[np.floating]) -> np.ndarray:
    """Returns the greatest float64 that is at most each limit, once it is cast to `dtype`."""
    limits = np.asarray(limits, np.float64)
    if dtype == np.float64:
        return limits
    highest = floor_to_float32(limits)
    # A cast rounds as if infinity were 2^128.
    neighbours = np.array([highest, np.nextafter(highest, np.float32(np.inf))], np.float64)
    middle = np.clip(neighbours, -(2.0**128), 2.0**128).sum(axis=0) / 2
    middle = np.where(middle.astype(np.float32) > highest, _before(middle), middle)
    return np.where(limits == np.inf, limits, middle)


def _before(numbers: npt.ArrayLike) -> np.ndarray:
    return np.nextafter(np.asarray(numbers, np.float64), -np.inf)


def _join(forest: Forest) -> _Nodes:
    """Concatenates the trees, and turns each comparison into `x <= highest_left`."""
    trees = forest.trees
    sizes = np.array([len(tree.yes) for tree in trees], np.int64)
    if not sizes.all():
        raise ValueError(f"tree {sizes.argmin()} has no node")

    def field(name: str, dtype: npt.DTypeLike) -> np.ndarray:
        joined = np.empty(sizes.sum(), dtype)
        for index, (tree, end) in enumerate(zip(trees, sizes.cumsum(), strict=True)):
            values, size = getattr(tree, name), len(tree.yes)
            if np.shape(values) not in ((), (size,)):
                raise ValueError(f"tree {index} has {size} nodes, but {len(values)} of {name}")
            joined[end - size : end] = np.arange(size) if values is None else values
        return joined

    tree, root = np.repeat(np.arange(len(trees)), sizes), np.repeat(sizes.cumsum() - sizes, sizes)
    yes, no = field("yes", np.int64), field("no", np.int64)
    operator, limit = field("operator", np.uint8), field("threshold", np.float64)

    # x < t is x <= the number before t, and x >= t is its opposite.
    is_one_of, is_strict = operator == Operator.ONE_OF, operator != Operator.AT_MOST
    yes_is_left = (operator == Operator.AT_MOST) | (operator == Operator.BELOW)
    # A test that nothing passes is the opposite of x <= inf.
    is_constant = ~is_one_of & (np.isnan(limit) | (is_strict & (limit == -np.inf)))
    yes_is_left = np.where(is_constant, (operator == Operator.AT_LEAST) & (limit < 0), yes_is_left)
    limit = np.where(is_constant, np.inf, np.where(is_strict, _before(limit), limit))

    def index_of(child: np.ndarray) -> np.ndarray:
        """-1 at a leaf, and past the end for a child that is not in the tree."""
        is_inside = (child >= 0) & (child < sizes[tree])
        return np.where(yes < 0, -1, np.where(is_inside, root + child, len(tree)))

    return _Nodes(
        tree=tree,
        number=np.arange(len(tree)) - root,
        left=index_of(np.where(yes_is_left, yes, no)),
        right=index_of(np.where(yes_is_left, no, yes)),
        feature=field("feature", np.int64),
        is_one_of=is_one_of,
        highest_left=_highest_input(limit, forest.input_dtype),
        missing_left=field("yes_if_missing", bool) == yes_is_left,
        uses_missing_range=field("uses_missing_range", bool),
        leaf_id=field("leaf_ids", np.int64),
    )


def _refuse(nodes: _Nodes, faulty: np.ndarray, fault: str) -> None:
    """Raises ValueError for the first of the node indices in `faulty`, if there is one."""
    if len(faulty):
        raise ValueError(f"node {nodes.number[faulty[0]]} of tree {nodes.tree[faulty[0]]} {fault}")


def _breadth_first(nodes: _Nodes) -> np.ndarray:
    """Returns the nodes that the roots reach, tree by tree and level by level."""
    levels = [np.flatnonzero(nodes.number == 0)]
    places = np.where(nodes.number == 0, 0, -1)  # Each node's index in its level, once seen.
    while len(splits := levels[-1][nodes.left[levels[-1]] >= 0]):
        children = np.stack([nodes.left[splits], nodes.right[splits]], 1)
        _refuse(nodes, splits[children.max(1) == len(places)], "has a child that is not there")
        children = children.ravel()
        was_seen = places[children] >= 0
        places[children] = np.arange(len(children))
        is_repeated = was_seen | (places[children] != np.arange(len(children)))
        _refuse(nodes, children[is_repeated], "is reached twice, so this is no tree")
        levels.append(children)
    order = np.concatenate(levels)
    return order[np.argsort(nodes.tree[order], kind="stable")]


class _Splits:
    """Computes the stored boundaries and sets, and each node's kind, column and operand."""

    def __init__(self, forest: Forest, nodes: _Nodes) -> None:
        self._forest, self._nodes = forest, nodes
        is_leaf, count = nodes.left < 0, len(forest.features)
        is_stray = ~is_leaf & ((nodes.feature < 0) | (nodes.feature >= count))
        _refuse(nodes, np.flatnonzero(is_stray), f"reads none of the {count} features")
        has_bad_id = is_leaf & ((nodes.leaf_id < 0) | (nodes.leaf_id >= 2**31))
        _refuse(nodes, np.flatnonzero(has_bad_id), "has an id that is not in [0, 2^31)")

        # The inputs that count as missing are those above the first, up to the second.
        low, high = forest.missing_range
        self._range = _highest_input(np.append(_before(low), high), forest.input_dtype)
        # A threshold will do if it sends that range where NaN goes anyway.
        limit = nodes.highest_left
        agrees = np.where(nodes.missing_left, self._range[1] <= limit, limit <= self._range[0])
        agrees &= nodes.missing_left | (low > -np.inf)
        is_set = ~is_leaf & (nodes.is_one_of | (nodes.uses_missing_range & ~agrees))
        self.kinds = np.select(
            [is_leaf, is_set, nodes.missing_left],
            [Kind.LEAF, Kind.SET, Kind.MISSING_LEFT],
            Kind.MISSING_RIGHT,
        )

        splits = np.flatnonzero(~is_leaf)
        splits = splits[np.argsort(nodes.feature[splits], kind="stable")]
        self.features, starts = np.unique(nodes.feature[splits], return_index=True)
        by_column = np.split(splits, starts)[1:]
        self.boundaries = [self._find_boundaries(each) for each in by_column]
        self.columns, self.operands = np.zeros_like(nodes.feature), nodes.leaf_id.copy()
        for column, each in enumerate(by_column):
            self.columns[each] = column
            self.operands[each] = np.searchsorted(self.boundaries[column], limit[each])

        set_bytes = np.array([(len(x) + 2 + 7) // 8 for x in self.boundaries], np.int64)
        sizes = set_bytes[self.columns[is_set]]
        _stored.check_size(sizes.sum())
        self.operands[is_set] = sizes.cumsum() - sizes
        self.sets = np.zeros(sizes.sum(), np.uint8)
        for each, boundaries in zip(by_column, self.boundaries, strict=True):
            self._fill_sets(each[is_set[each]], boundaries)

    def _categories(self, node: int) -> np.ndarray:
        tree = self._forest.trees[self._nodes.tree[node]]
        if (codes := tree.categories.get(self._nodes.number[node])) is None:
            _refuse(self._nodes, np.array([node]), "lacks its categories")
        return np.asarray(codes, np.float64)

    def _find_boundaries(self, splits: np.ndarray) -> np.ndarray:
        nodes, rounding = self._nodes, self._forest.rounding
        is_one_of = nodes.is_one_of[splits]
        codes = np.unique(np.concatenate([[], *map(self._categories, splits[is_one_of])]))
        # The values that round to a code are those above `below`, up to `highest`.
        below, highest = _before(codes), codes
        if rounding != "exact":
            highest = np.maximum(codes, _before(codes + 1))
        if rounding == "truncate":
            below = np.where(codes > 0, below, np.minimum(below, codes - 1))
            highest = np.where(codes < 0, codes, highest)
        found = [
            nodes.highest_left[splits[~is_one_of]],
            _highest_input(np.concatenate([below, highest]), self._forest.input_dtype),
        ]
        if (nodes.uses_missing_range[splits] & (self.kinds[splits] == Kind.SET)).any():
            found.append(self._range)
        boundaries = np.unique(np.concatenate(found))
        return boundaries[~np.isnan(boundaries)]

    def _fill_sets(self, splits: np.ndarray, boundaries: np.ndarray) -> None:
        """Sets the bit of each bucket that goes right, by testing the bucket's greatest input."""
        nodes, forest = self._nodes, self._forest
        inputs = np.append(boundaries, [np.inf, np.nan])
        values = inputs.astype(forest.input_dtype).astype(np.float64)
        codes = _ROUNDINGS[forest.rounding](values)
        in_range = (forest.missing_range[0] <= values) & (values <= forest.missing_range[1])
        for node in splits:
            if nodes.is_one_of[node]:
                goes_right = np.isin(codes, self._categories(node))
            else:
                goes_right = inputs > nodes.highest_left[node]
            goes_right[-1] = not nodes.missing_left[node]
            if nodes.uses_missing_range[node]:
                goes_right[in_range] = goes_right[-1]
            bits = np.packbits(goes_right, bitorder="little")
            self.sets[self.operands[node] :][: len(bits)] = bits


def _leaf_values(forest: Forest, leaves: _Nodes) -> tuple[int, np.ndarray, np.ndarray]:
    """Returns the stored width of a leaf, each tree's first output, and [leaves, width] values."""
    trees, outputs = forest.trees, len(forest.base)
    for index, tree in enumerate(trees):
        shape, first = tree.values.shape, tree.first_output
        if len(shape) != 2 or shape[0] != len(tree.yes) or not 0 <= first <= outputs - shape[1]:
            raise ValueError(
                f"tree {index} has {len(tree.yes)} nodes and values of shape {shape}, to be added "
                f"from output {first} of {outputs} on"
            )
    width = 1 if all(tree.values.shape[1] == 1 for tree in trees) else outputs
    _stored.check_size(8 * len(leaves.tree) * width)
    firsts = np.array([tree.first_output if width == 1 else 0 for tree in trees])
    # Adding -0.0 changes no number, not even a zero's sign.
    values = np.full((len(leaves.tree), width), -0.0, forest.base.dtype)
    starts = np.searchsorted(leaves.tree, np.arange(len(trees) + 1))
    for tree, first, start, end in zip(trees, firsts, starts[:-1], starts[1:], strict=True):
        own = values[start:end, tree.first_output - first :][:, : tree.values.shape[1]]
        own[:] = tree.values[leaves.number[start:end]]
    return width, firsts, values


def _description_json(forest: Forest) -> str:
    features = [
        [name, None if categories is None else list(categories.items()), unseen]
        for name, categories, unseen in forest.features
    ]
    dtype = np.dtype(forest.input_dtype).name
    description = {"features": features, "input_dtype": dtype, "metadata": dict(forest.metadata)}
    return json.dumps(description, default=np.generic.item)
