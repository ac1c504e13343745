"""The statistics and the searches for splits: the training ops that hold no state."""

import functools

import numpy as np
import tensorflow as tf

EXTREME = [0.0, -0.0, 1e-45, -1e-39, 1.2e-38, 1e-16, 1e-8, 0.5, -1, 1, 3e38, np.inf, np.nan]


def one_nan(outputs):
    """The bits of a NaN are not specified."""
    return [tf.where(x != x, np.float32("nan"), x) if x.dtype == "float32" else x for x in outputs]


def numbers(rng, shape, extreme=False):
    """Of many sizes, so that the order of a sum shows, or of few values, so that gains tie."""
    if extreme:
        return np.float32(np.where(rng.rand(*shape) < 0.3, rng.choice(EXTREME, shape), 0.25))
    if rng.rand() < 0.3:
        return np.float32(rng.randint(-2, 3, shape))
    return np.float32(rng.standard_normal(shape) * 10.0 ** rng.randint(-3, 2, shape))


def random_rows(rng, rows, nodes, widths, extreme):
    first = rng.randint(nodes)
    return {
        "node_ids": np.int32(rng.randint(first, rng.randint(first, nodes) + 1, rows)),
        "gradients": numbers(rng, (rows, widths[0]), extreme),
        "hessians": numbers(rng, (rows, widths[1]), extreme),
        "max_splits": nodes,
    }


def dense_statistics(ops, rng, extreme=False):
    outputs = []
    for count, widths in [(0, (1, 1)), (9, (1, 1)), (300, (1, 1)), (40, rng.randint(1, 5, 2))]:
        rows = random_rows(rng, count, rng.randint(1, 5), widths, extreme)
        buckets = rng.randint(1, 5)
        feature = np.int32(rng.randint(-1, buckets + 1, (count, rng.choice([1, 1, 2, 5, 9]))))
        outputs.append(ops.BoostedTreesAggregateStats(**rows, feature=feature, num_buckets=buckets))
        outputs.append(
            ops.BoostedTreesMakeStatsSummary(
                **rows, bucketized_features_list=list(feature.T[:3] % buckets), num_buckets=buckets
            )
        )
    return one_nan(outputs)


def sparse_summary(ops, rng, widths, extreme):
    count, dimensions, buckets = rng.randint(1, 60), rng.randint(1, 7), rng.randint(1, 6)
    rows = random_rows(rng, count, 4, widths, extreme)
    rows["hessians"] = abs(rows["hessians"])
    present = rng.rand(count, dimensions) < rng.choice([0, 0.1, 0.5, 1], dimensions)
    return ops.BoostedTreesSparseAggregateStats(
        **rows,
        feature_indices=np.int32(np.argwhere(present)),
        feature_values=np.int32(rng.randint(-1, buckets + 1, present.sum())),
        feature_shape=[count, dimensions],
        num_buckets=buckets,
    )


def random_penalties(rng, negative=False):
    choices = [0, 0, 0.01, 0.5, *[-0.1] * negative]
    names = ("l1", "l2", "tree_complexity", "min_node_weight")
    return {name: float(rng.choice(choices)) for name in names}


def sparse(ops, rng, extreme=False):
    outputs = []
    for logits in (1, 1, 2):
        summary = sparse_summary(ops, rng, (logits, logits), extreme)
        indices, values, shape = (x.numpy() for x in summary)
        # Entries may repeat, be left out and come in any order.
        shuffled = rng.randint(len(values), size=len(values))
        shuffled = shuffled[np.argsort(indices[shuffled, 0] % 3, kind="stable")]
        outputs += summary
        for picked in (slice(None), shuffled, slice(0)):
            outputs += ops.BoostedTreesSparseCalculateBestFeatureSplit(
                node_id_range=[0, 4],
                stats_summary_indices=indices[picked],
                stats_summary_values=values[picked],
                stats_summary_shape=shape,
                **random_penalties(rng, negative=True),
                logits_dimension=logits,
            )
    return one_nan(outputs)


def random_range(rng, nodes):
    return [0, nodes] if rng.rand() < 0.7 else rng.randint(nodes + 1, size=2).tolist()


def scalar_cells(rng, shape, extreme):
    cells = numbers(rng, (*shape, 2), extreme)
    if rng.rand() < 0.8:
        cells[..., 1] = abs(cells[..., 1])
    cells[rng.rand(*shape) < rng.choice([0, 0.5])] = 0
    return cells


def gains_per_feature(ops, rng, extreme=False):
    nodes, buckets = rng.randint(1, 9, 2)
    outputs = ops.BoostedTreesCalculateBestGainsPerFeature(
        node_id_range=random_range(rng, nodes),
        stats_summary_list=[scalar_cells(rng, (nodes, buckets), extreme) for _ in range(3)],
        **random_penalties(rng, negative=True),
        max_splits=nodes,
    )
    return one_nan([x for per_feature in outputs for x in per_feature])


def dense_searches(ops, rng, summaries, logits, penalties):
    types = rng.choice(["inequality", "equality"], len(summaries), p=[0.7, 0.3]).tolist()
    shared = {"node_id_range": random_range(rng, len(summaries[0])), "logits_dimension": logits}
    return [
        *ops.BoostedTreesCalculateBestFeatureSplit(
            stats_summary=summaries[0], split_type=types[0], **shared, **penalties
        ),
        *ops.BoostedTreesCalculateBestFeatureSplitV2(
            stats_summaries_list=summaries,
            split_types=types,
            candidate_feature_ids=np.int32(rng.permutation(len(summaries))),
            **shared,
            **penalties,
        ),
    ]


def one_logit(ops, rng, extreme=False):
    shape = (rng.choice([1, 5, 20]), rng.randint(1, 4), rng.randint(1, 14))
    summaries = [scalar_cells(rng, shape, extreme) for _ in range(rng.choice([1, 3, 20]))]
    summaries.append(summaries[0])  # A tie.
    return one_nan(dense_searches(ops, rng, summaries, 1, random_penalties(rng)))


def vector_cells(rng, shape, logits, hessian):
    p = rng.rand(*shape, logits) ** 3
    p /= p.sum(-1, keepdims=True)
    if hessian == "softmax":  # Singular.
        h = p[..., None] * (np.eye(logits) - p[..., None, :])
    elif hessian == "any":
        h = rng.standard_normal((*shape, logits, logits))
    else:
        h = p * (rng.rand(*p.shape) < rng.choice([0.5, 1]))
    g = rng.standard_normal(p.shape) * (rng.rand(logits) < 0.9)
    cells = np.float32(np.concatenate([g, h.reshape(*shape, -1)], -1))
    cells[rng.rand(*shape) < rng.choice([0, 0.4])] = 0
    return cells


def several_logits(ops, rng, hessian):
    outputs = []
    # Under one block of eight, with one or two, and with an unpaired third.
    for low, high in [(2, 8), (8, 18), (18, 42)]:
        logits = rng.randint(low, high)
        shape = (2, rng.randint(1, 3), rng.randint(2, 11))
        summaries = [vector_cells(rng, shape, logits, hessian) for _ in range(2)]
        penalties = {**random_penalties(rng), "l1": 0.0}
        outputs += dense_searches(ops, rng, summaries, logits, penalties)
    return one_nan(outputs)


def extreme_values(ops, rng):
    cases = (dense_statistics, sparse, gains_per_feature, one_logit)
    return [x for case in cases for x in case(ops, rng, extreme=True)]


CASES = {
    "dense_statistics": dense_statistics,
    "sparse": sparse,
    "gains_per_feature": gains_per_feature,
    "one_logit": one_logit,
    "softmax_hessians": functools.partial(several_logits, hessian="softmax"),
    "full_hessians": functools.partial(several_logits, hessian="any"),
    "diagonal_hessians": functools.partial(several_logits, hessian="diagonal"),
    "extreme_values": extreme_values,
}
