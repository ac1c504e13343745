"""The training ops that read or change an ensemble."""

import functools

import numpy as np

from reference import ensembles as e
from reference import training as t
from reference.cases.ensembles import EXTREME

WIDTHS, BUCKETS, ROWS = (1, 2, 1), 5, 135
POST_PRUNING = 2


def random_features(rng, rows=ROWS):
    return [np.int32(rng.randint(-1, BUCKETS, (rows, width))) for width in WIDTHS]


def random_group(rng, nodes, dimension, kinds, draw):
    """Candidates for some of `nodes`, with gains that often tie."""
    count = rng.randint(2 * len(nodes) + 1)
    features = rng.randint(len(WIDTHS), size=count)
    return (
        np.int32(rng.choice(nodes, count)),
        np.float32(rng.choice([-1, -0.5, -1e-16, -0.0, 0, 1e-16, 1e-39, 0.5], count)),
        np.int32(features),
        np.int32(rng.randint(6, size=count) % np.take(WIDTHS, features)),
        np.int32(rng.randint(-1, BUCKETS, count)),
        np.float32(draw((count, dimension))),
        np.float32(draw((count, dimension))),
        rng.choice(kinds, count).astype("S"),
    )


def grow(ops, rng, handle, nodes, *, dimension=1, draw=None, **options):
    # 2.8.4 cannot post-prune categorical splits.
    kinds = [t.LEFT, t.RIGHT, t.EQUAL][: 2 if options["pruning_mode"] == POST_PRUNING else 3]
    draw = draw or rng.standard_normal
    groups = [random_group(rng, nodes, dimension, kinds, draw) for _ in range(rng.randint(1, 4))]
    t.update(ops, handle, groups, dimension=dimension, **options)


def updates(ops, rng, *, dimensions=(1,), pruning_modes=(0, 1, 3), draw=None):
    """Each row's cache is renewed at its own times, so that one batch holds many ages."""
    dimension, pruning_mode = rng.choice(dimensions), rng.choice(pruning_modes)
    options = {"max_depth": rng.randint(5), "pruning_mode": pruning_mode, "dimension": dimension}
    handle, features = e.create(ops, b"", rng.randint(-3, 3)), random_features(rng)
    cache, outputs = t.from_the_root(ROWS), []
    for _ in range(12):
        logits, *reached = t.predict(ops, handle, *cache, features, dimension)
        renewed = rng.rand(ROWS) < rng.choice([0.3, 1])
        cache = [np.where(renewed, new, old) for new, old in zip(reached, cache, strict=True)]
        outputs.append(logits[::9])
        grow(ops, rng, handle, range(*t.last_layer(ops, handle).numpy()), draw=draw, **options)
    for ids in (cache, t.from_the_root(ROWS)):
        outputs += t.predict(ops, handle, *ids, features, dimension)
    return [*outputs, e.predict(ops, handle, features, dimension), *t.state(ops, handle)]


def tiny_values(ops, rng):
    """Products and sums that are flushed to a zero of either sign."""
    draw = functools.partial(rng.choice, [0.0, -0.0, -1e-39, 1.2e-37, -1.3e-37, -1e-38])
    return updates(ops, rng, dimensions=(1, 2), pruning_modes=(0, POST_PRUNING), draw=draw)


def first_version(ops, rng):
    handle, outputs = e.create(ops, b""), []
    options = {"max_depth": rng.randint(1, 4), "pruning_mode": rng.randint(4)}
    for _ in range(8):
        nodes = range(*t.last_layer(ops, handle).numpy())
        lists = [random_group(rng, nodes, 1, [t.LEFT], rng.standard_normal) for _ in range(3)]
        ops.BoostedTreesUpdateEnsemble(
            tree_ensemble_handle=handle,
            feature_ids=np.int32(rng.permutation(3)),
            **{t.SPLIT_FIELDS[i]: [fields[i] for fields in lists] for i in (0, 1, 4, 5, 6)},
            learning_rate=rng.rand(),
            **options,
        )
        outputs.append(t.last_layer(ops, handle))
    return outputs + t.state(ops, handle)


def centering(ops, rng):
    handle, features, outputs = e.create(ops, b""), random_features(rng, 5), []

    def center():
        gradient = rng.choice([0, 1e-3, 0.01, 1]) * rng.standard_normal()
        penalties = rng.choice([0, 0, 0.005, -0.5], 2).tolist()
        outputs.append(t.center(ops, handle, gradient, rng.choice([0, 0.3, 2]), *penalties))
        outputs.extend([e.debug(ops, handle, features), *t.state(ops, handle)[:2]])

    for _ in range(4):
        center()
    t.center(ops, handle, 1.0)  # A root of 0 would keep no original leaf.
    for _ in range(3):
        grow(
            ops, rng, handle, range(*t.last_layer(ops, handle).numpy()), max_depth=2, pruning_mode=0
        )
    center()  # The root becomes a leaf again, and some rows are cached below it.
    outputs += t.predict(ops, handle, *t.from_the_root(5), features)
    return outputs


def any_node(ops, rng):
    """Splits nodes again, and leaves in the wrong form. Rows are cached in orphans."""
    dimension, pruning_mode = rng.choice([1, 1, 3]), rng.choice([0, POST_PRUNING])
    root = e.leaf(rng.standard_normal(rng.choice([None, 3])) * rng.randint(2))
    handle = e.create(ops, e.ensemble([[root]], finalized=[rng.rand() < 0.5]))
    size, features, outputs = 1, random_features(rng, 20), []
    for _ in range(4):
        options = {"max_depth": 9, "pruning_mode": pruning_mode, "dimension": dimension}
        grow(ops, rng, handle, range(size), **options)
        size = int(t.last_layer(ops, handle)[1])
        outputs += t.state(ops, handle)[:2]
    if dimension == 1 and size > 1 and len(root) < 10:
        cached = np.int32(rng.randint(-1, size, 20))
        outputs += t.predict(ops, handle, np.zeros(20, np.int32), cached, features)
        grow(ops, rng, handle, range(size), **{**options, "max_depth": 0})
    return outputs + t.state(ops, handle)


def loaded_ensembles(ops, rng):
    """Weights other than 1, and rows cached at any node."""
    dimension = rng.choice([1, 2, 5])
    extreme = functools.partial(rng.choice, [x for x in EXTREME if abs(x) < 2])
    draw = extreme if rng.rand() < 0.5 else rng.standard_normal
    value = functools.partial(draw, dimension if dimension > 1 else None)
    shape = {"widths": WIDTHS, "operands": range(BUCKETS), "prune": 0.1, "categorical": 0.2}
    trees = [e.random_tree(rng, rng.choice([0, 2, 4, 9]), value=value, **shape) for _ in range(5)]
    handle, features = e.create(ops, e.ensemble(trees, draw(5))), random_features(rng)
    tree_ids = np.int32(rng.randint(5, size=ROWS))
    node_ids = np.int32([rng.randint(-2, len(trees[i])) for i in tree_ids])
    return [
        x
        for rows, cache in [
            (ROWS, t.from_the_root(ROWS)),
            *((n, (tree_ids, node_ids)) for n in (2, 130)),
        ]
        for x in t.predict(
            ops, handle, *(c[:rows] for c in cache), [f[:rows] for f in features], dimension
        )
    ]


def encoding(ops, rng):
    """An update keeps all that was loaded, and makes its bytes canonical."""

    def unknown():
        fields = [
            e.integers(-5, first=99),
            e.varint(98 << 3) + b"\x81\x80\x00",  # Longer than it has to be.
            e.varint(97 << 3 | 1) + bytes(range(8)),
            e.varint(96 << 3 | 3) + e.integers(1) + e.message(5, b"x") + e.varint(96 << 3 | 4),
            e.single_float(95, -0.0),
        ]
        return b"".join(field for field in fields if rng.rand() < 0.3)

    def mixed(number, *fields):
        parts = [*fields, unknown()]
        return e.message(number, *(parts[i] for i in rng.permutation(len(parts))))

    def real(number):
        return e.single_float(number, rng.choice([0.0, -0.0, 1e-40, 0.25, -3.0, np.inf]))

    def leaf(number):
        indices = e.integers(-3) + e.integers(4)
        forms = [b"", mixed(1, real(1), real(1)), mixed(2, indices, real(2))]
        return mixed(number, forms[rng.randint(3)], real(3))

    def split(kind):
        ids = e.integers(1, 2, first=3)
        return mixed(kind, e.integers(1, -7), ids, e.integers(0, rng.randint(4), first=5), real(2))

    def tree():
        nodes = [split(rng.choice([2, 3])), leaf(1), leaf(1), split(4), b""]
        metadata = [mixed(777, real(1), leaf(2)) * rng.randint(3) for _ in nodes]
        return e.message(1, unknown(), *map(mixed, [1] * len(nodes), nodes, metadata))

    def tree_metadata():
        move = mixed(4, e.integers(rng.randint(-1, 2)), real(2))
        return mixed(3, e.integers(7, rng.randint(3), rng.randint(3)), move, move)

    weights = [real(2) for _ in range(rng.randint(2, 5))]
    metadata = [tree_metadata() for _ in range(rng.randint(2, 5))]
    growing = [mixed(4, e.integers(2**40, -1, 3)) for _ in range(rng.randint(3))]
    handle = e.create(ops, b"".join([*growing, unknown(), *weights, tree(), *metadata, tree()]))
    outputs = []
    for nodes in ([0, 3, 4], [0], [0]):
        grow(ops, rng, handle, nodes, max_depth=3, pruning_mode=0)
        outputs += t.state(ops, handle)
    return outputs


def training(ops, rng):
    """Least squares, with each op fed by the one before."""
    dimension = rng.choice([1, 1, 3])
    features = [np.int32(rng.randint(BUCKETS, size=(ROWS, 2))) for _ in range(3)]
    labels = np.float32(rng.standard_normal((ROWS, dimension)) + features[0][:, :1])
    hessians = np.tile(np.float32(np.eye(dimension).ravel() / ROWS), (ROWS, 1))
    handle, logits, cache = e.create(ops, b""), np.zeros_like(labels), t.from_the_root(ROWS)
    pruning_mode = rng.randint(3)
    for _ in range(10):
        partial_logits, *cache = t.predict(ops, handle, *cache, features, dimension)
        logits += partial_logits.numpy()
        rows = {"node_ids": cache[1], "gradients": (logits - labels) / ROWS, "hessians": hessians}
        splits = ops.BoostedTreesCalculateBestFeatureSplitV2(
            node_id_range=t.last_layer(ops, handle),
            stats_summaries_list=[
                ops.BoostedTreesAggregateStats(**rows, feature=x, max_splits=7, num_buckets=BUCKETS)
                for x in features
            ],
            split_types=["inequality"] * 3,
            candidate_feature_ids=[0, 1, 2],
            **{**t.NO_PENALTIES, "tree_complexity": 0.02 * dimension},
            logits_dimension=dimension,
        )
        options = {"max_depth": 3, "learning_rate": 0.5, "pruning_mode": pruning_mode}
        t.update(ops, handle, [splits], dimension=dimension, **options)
    return [partial_logits, *t.state(ops, handle)]


CASES = {
    "updates": updates,
    "post_pruning": functools.partial(updates, pruning_modes=[POST_PRUNING]),
    "vector_leaves": functools.partial(updates, dimensions=[2, 5], pruning_modes=range(3)),
    "tiny_values": tiny_values,
    "first_version": first_version,
    "centering": centering,
    "any_node": any_node,
    "loaded_ensembles": loaded_ensembles,
    "encoding": encoding,
    "training": training,
}
