"""Seeded forests with every kind of split, and a plain reading of what `Forest` promises."""

import numpy as np

from tf_custom_ops.trees._forest import Feature, Forest, Operator, Tree

FEATURES = 5
_FLOAT32 = np.finfo(np.float32)
EDGES = [0.0, -0.0, 1e-45, -1e-45, 5e-324, 1e-35, 0.1, -1.5, 1, 3, 2.0**24, 1e300, -1e300]
EDGES += [float(_FLOAT32.max), float(_FLOAT32.min), np.inf, -np.inf, np.nan]
CODES = [*range(-2, 6), 0.5, 130, 300, 8_225_540, 2.0**24 + 1, 2.0**60, -np.inf]


def random_tree(rng, leaves, width=1, first_output=0, operators=tuple(Operator), size=1.0):
    """Its nodes are shuffled, and the root does not reach one of them."""
    count = 2 * leaves
    yes, no = np.full((2, count), -1)
    ends, unused = [0], list(1 + rng.permutation(count - 1))
    while len(ends) < leaves:
        node = ends.pop(rng.randint(len(ends)))
        yes[node], no[node] = unused.pop(), unused.pop()
        ends += yes[node], no[node]
    yes[unused[0]] = count
    return Tree(
        yes=yes,
        no=no,
        feature=rng.randint(1, FEATURES, count),
        operator=rng.choice(operators, count),
        threshold=np.where(rng.rand(count) < 0.4, rng.choice(EDGES, count), rng.randn(count)),
        yes_if_missing=rng.rand(count) < 0.5,
        values=size * rng.randn(count, width),
        first_output=first_output,
        categories={node: rng.choice(CODES, rng.randint(9)) for node in range(count)},
        uses_missing_range=rng.rand(count) < 0.2,
        leaf_ids=rng.permutation(count),
    )


def forest_of(trees, outputs=1, dtype=np.float32, **fields):
    features = [Feature(f"x{i}") for i in range(FEATURES)]
    fields = {"base": np.linspace(0.3, 1, outputs, dtype=dtype), "input_dtype": dtype} | fields
    return Forest(trees, features, **fields)


@np.errstate(all="ignore")
def random_rows(rng, forest, rows):
    """Values on and beside the thresholds and codes, in float32 and in float64."""
    edges = np.concatenate([EDGES, CODES, np.add(CODES, 1), np.subtract(CODES, 0.5)])
    pools = [edges, np.concatenate([[0], *(tree.threshold for tree in forest.trees)])]
    x = np.where(rng.rand(rows, FEATURES) < 0.5, *(rng.choice(p, (rows, FEATURES)) for p in pools))
    towards = rng.choice([-np.inf, np.inf], x.shape)
    single = x.astype(np.float32)
    beside = np.nextafter(single, towards.astype(np.float32))
    middle = np.clip([single, beside], -(2.0**128), 2.0**128, dtype=np.float64).mean(axis=0)
    x = np.choose(rng.randint(5, size=x.shape), [x, x, single, beside, middle])
    return np.where(rng.rand(*x.shape) < 0.3, np.nextafter(x, rng.permutation(towards)), x)


@np.errstate(all="ignore")
def reference(forest, matrix):
    """Returns the raw scores and the leaves."""
    x = matrix.astype(forest.input_dtype).astype(np.float64)
    code = {"floor": np.floor, "truncate": np.trunc, "exact": np.copy}[forest.rounding]
    low, high = forest.missing_range
    sums, ids = np.tile(forest.base, (len(x), 1)), np.zeros((len(x), len(forest.trees)), np.int32)
    for index, tree in enumerate(forest.trees):
        pending = [(0, np.arange(len(x)))]
        while pending:
            node, rows = pending.pop()
            if tree.yes[node] < 0:
                leaf = tree.values[node].astype(sums.dtype)
                sums[rows, tree.first_output : tree.first_output + len(leaf)] += leaf
                ids[rows, index] = tree.leaf_ids[node]
            elif len(rows):
                v, t = x[rows, tree.feature[node]], tree.threshold[node]
                tests = v <= t, v < t, v >= t, np.isin(code(v), tree.categories[node])
                missing = np.isnan(v) | (tree.uses_missing_range[node] & (low <= v) & (v <= high))
                yes = np.where(missing, tree.yes_if_missing[node], tests[tree.operator[node]])
                pending += (tree.yes[node], rows[yes]), (tree.no[node], rows[~yes])
    return sums / sums.dtype.type(forest.divisor), ids
