"""Each case is a `preprocessing_fn` that first takes the module to use as `tft`."""

import tensorflow as tf

from transform_reference.data import TRAINING_ROWS

NUMBERS = ["x", "gappy", "wild", "same", "n", "vector", "grid", "list", "sparse", "sparse_ints"]
NUMBERS += ["ragged", "nested"]
WITH_NAN = ["gappy", "wild"]
REDUCTIONS = ["min", "max", "sum", "size", "mean", "var"]
SHAPED = ["x", "vector", "grid", "sparse", "sparse_ints"]
KEYED = [("x", "key"), ("gappy", "key"), ("n", "key"), ("list", "list_keys"), ("list", "key")]
KEYED += [("ragged", "ragged_keys")]


def shown(results):
    """Makes outputs of the results of analyzers, which have no axis of rows and any dtype."""
    outputs = {}
    for name, result in results.items():
        dtype = tf.float32 if result.dtype.is_floating else tf.int64
        values = result if result.dtype == tf.string else tf.cast(result, dtype)
        values = tf.reshape(values, [-1])
        outputs[name] = tf.RaggedTensor.from_row_splits(
            values, [0, tf.size(values)], validate=False
        )
        kind = tf.strings.reduce_join(tf.as_string(tf.shape(result)), separator=" ")
        outputs[f"{name} type"] = tf.reshape(result.dtype.name + " " + kind, [1])
    return outputs


def reductions(tft, inputs):
    # One NaN spoils Transform's min, max and sum.
    pairs = [
        (f, x) for f in REDUCTIONS for x in NUMBERS if f in REDUCTIONS[3:] or x not in WITH_NAN
    ]
    return shown({f"{f} {x}": getattr(tft, f)(inputs[x]) for f, x in pairs})


def reductions_by_element(tft, inputs):
    return shown(
        {f"{f} {x}": getattr(tft, f)(inputs[x], False) for f in REDUCTIONS for x in SHAPED}
    )


def dtypes(tft, inputs):
    results = {"size text": tft.size(inputs["list_keys"], name="named")}
    for dtype in tf.float64, tf.int8, tf.uint8, tf.int32:
        x = tf.cast(tf.abs(inputs["n"]) // 5, dtype)  # Transform's sum of a batch may overflow.
        for function in "min", "max", "sum", "mean", "var":
            results[f"{function} {dtype.name}"] = getattr(tft, function)(x)
        results[f"quantiles {dtype.name}"] = tft.quantiles(x, 3, 0.01)
    results["mean as"] = tft.mean(inputs["n"], output_dtype=tf.float64)
    results["var as"] = tft.var(inputs["x"], output_dtype=tf.float64)
    return shown(results)


def distributions(tft, inputs):
    x, vector, weight = inputs["x"], inputs["vector"], inputs["weight"]
    results = {f"quantiles {n}": tft.quantiles(inputs[n], 5, 0.01) for n in NUMBERS[:7]}
    results["many"] = tft.quantiles(x, 40, 0.001)
    results["weighted"] = tft.quantiles(x, 4, 0.01, weights=weight)
    results["each"] = tft.quantiles(inputs["grid"], 3, 0.01, reduce_instance_dims=False)
    results["each weighted"] = tft.quantiles(vector, 4, 0.01, weight, False)
    results["covariance"] = tft.covariance(vector, tf.float64)
    results["pca"] = tf.abs(tft.pca(vector, 2, tf.float32))
    return shown(results)


def counts(tft, inputs):
    pairs = {
        "histogram": tft.histogram(inputs["x"]),
        "even": tft.histogram(inputs["x"], 5),
        "given": tft.histogram(inputs["n"], tf.constant([-1.0, 2.0, 7.0, 9.0])),
        "categories": tft.histogram(inputs["word"], categorical=True),
        "int categories": tft.histogram(inputs["n"], categorical=True),
    }
    pairs |= {name: tft.count_per_key(inputs[name]) for name in ("key", "n", "list_keys", "nested")}
    tft.count_per_key(inputs["word"], "word counts")
    return shown({f"{n} {i}": part for n, pair in pairs.items() for i, part in enumerate(pair)}) | {
        "density": tft.estimated_probability_density(inputs["x"][:, None], 6),
        "share": tft.estimated_probability_density(inputs["word"][:, None], categorical=True),
    }


def scaling(tft, inputs):
    outputs = {}
    for name in NUMBERS:
        if name not in WITH_NAN:
            outputs[f"unit {name}"] = tft.scale_to_0_1(inputs[name])
        if name != "wild":  # We refuse to scale infinity.
            outputs[f"z {name}"] = tft.scale_to_z_score(inputs[name])
    as_double = tft.scale_to_z_score(inputs["n"], output_dtype=tf.float64)
    return outputs | {"z as": tf.cast(as_double, tf.float32)}


def scaling_by_element(tft, inputs):
    outputs = {}
    for name in SHAPED[:4]:
        outputs[f"range {name}"] = tft.scale_by_min_max(inputs[name], -2.0, 5.0, True)
        outputs[f"z {name}"] = tft.scale_to_z_score(inputs[name], elementwise=True)
    return outputs


def scaling_by_key(tft, inputs):
    outputs, key, vector = {}, inputs["key"], inputs["vector"]
    for name, by in KEYED:
        if name != "gappy":  # Transform's extremes by key depend on where in a batch NaN is.
            outputs[f"unit {name} {by}"] = tft.scale_to_0_1_per_key(inputs[name], inputs[by])
        outputs[f"z {name} {by}"] = tft.scale_to_z_score_per_key(inputs[name], inputs[by])
    return outputs | {
        "range": tft.scale_by_min_max_per_key(vector, key, -1.0, 1.0),
        "range each": tft.scale_by_min_max_per_key(vector, key, elementwise=True),
        "range file": tft.scale_to_0_1_per_key(inputs["x"], key, key_vocabulary_filename="ends"),
        "z": tft.scale_to_z_score_per_key(vector, key),
        "z each": tft.scale_to_z_score_per_key(vector, key, elementwise=True),
        "z file": tft.scale_to_z_score_per_key(inputs["x"], key, key_vocabulary_filename="moments"),
    }


def buckets(tft, inputs):
    x, edges = inputs["x"], tf.constant([[0.0, 1.0, 1.0, 2.5]])
    outputs = {f"bucket {name}": tft.bucketize(inputs[name], 4) for name in NUMBERS}
    for name in "wild", "n", "list", "ragged":
        outputs[f"given {name}"] = tft.apply_buckets(inputs[name], edges)
        outputs[f"smooth {name}"] = tft.apply_buckets_with_interpolation(inputs[name], edges)
    count = tft.get_num_buckets_for_transformed_feature(outputs["bucket x"])
    return outputs | {
        **shown({"count": count}),
        "fine": tft.bucketize(x, 30, epsilon=0.001),
        "weighted": tft.bucketize(x, 3, weights=inputs["weight"]),
        "each": tft.bucketize(inputs["vector"], 3, elementwise=True),
        "learned": tft.apply_buckets_with_interpolation(x, tft.quantiles(x, 6, 0.01)),
        "one edge": tft.apply_buckets_with_interpolation(x, tf.constant([[1.0]])),
    }


def buckets_by_key(tft, inputs):
    pairs = [pair for pair in KEYED if pair != ("list", "key")]
    outputs = {f"{n} {by}": tft.bucketize_per_key(inputs[n], inputs[by], 4) for n, by in pairs}
    weighted = tft.bucketize_per_key(inputs["x"], inputs["key"], 3, 0.001, inputs["weight"] + 1)
    return outputs | {"weighted": weighted}


def vocabularies(tft, inputs):
    word, learn = inputs["word"], tft.compute_and_apply_vocabulary
    names = ["word", "awkward", "n", "grid", "list_keys", "ragged_keys", "nested"]
    outputs = {name: learn(inputs[name]) for name in names}
    path = tft.vocabulary(word, top_k=6, vocab_filename="../odd name.txt")
    tft.vocabulary(word, store_frequency=True)
    tft.vocabulary(inputs["n"], store_frequency=True, weights=inputs["weight"], name="weighed")
    tft.experimental.approximate_vocabulary(word, 100, store_frequency=True)
    records = tft.vocabulary(inputs["awkward"], file_format="tfrecord_gzip", vocab_filename="gz")
    size = tft.experimental.get_vocabulary_size_by_name("gz")
    return outputs | {
        **shown({"size": size}),
        "applied": tft.apply_vocabulary(inputs["list_keys"], path, num_oov_buckets=3),
        "records": tft.apply_vocabulary(word, records, file_format="tfrecord_gzip"),
        "top": learn(word, top_k=3, default_value=-7),
        "frequent": learn(word, frequency_threshold=9, num_oov_buckets=2),
        "none": learn(word, frequency_threshold=1000, vocab_filename="none"),
        "hashed ints": learn(inputs["n"], top_k=4, num_oov_buckets=5),
        "counted": learn(inputs["awkward"], store_frequency=True),
        "counted records": learn(inputs["n"], store_frequency=True, file_format="tfrecord_gzip"),
        "reserved": learn(word, reserved_tokens=["<pad>", "cat"], top_k=5, store_frequency=True),
        "shuffled": learn(word, fingerprint_shuffle=True, top_k=8),
        "covered": learn(word, top_k=2, coverage_top_k=1, key_fn=len),
        "covered often": learn(word, top_k=1, coverage_frequency_threshold=8, key_fn=len),
        "approximate": tft.experimental.compute_and_apply_approximate_vocabulary(
            word, top_k=100, weights=inputs["weight"] + 1, reserved_tokens=["<pad>"]
        ),
    }


def informative_vocabularies(tft, inputs):
    word, label = inputs["word"], inputs["label"]
    options = {
        "plain": {"labels": label, "min_diff_from_avg": 0},
        "default": {"labels": label, "top_k": 2},
        "adjusted": {"labels": label, "use_adjusted_mutual_info": True, "min_diff_from_avg": 0},
        "weighted": {"labels": label, "weights": inputs["weight"] + 1, "min_diff_from_avg": 0},
        "lists": {"labels": inputs["labels"], "min_diff_from_avg": 0},
    }
    for name, each in options.items():
        tft.vocabulary(word, vocab_filename=name, store_frequency=True, **each)
    return {"ids": tft.compute_and_apply_vocabulary(word, labels=label, top_k=4)}


def text(tft, inputs):
    tokens = tf.strings.split(inputs["text"]).to_sparse()
    ids = tft.compute_and_apply_vocabulary(tokens, top_k=7)
    outputs = {
        "hash": tft.hash_strings(inputs["word"], 11),
        "strong hash": tft.hash_strings(tokens, 11, key=[3, 4]),
        "ragged hash": tft.hash_strings(inputs["ragged_keys"], 5),
        "ngrams": tft.ngrams(tokens, (1, 3), "_"),
        "pairs": tft.ngrams(tokens, (2, 2), " "),
        "bag": tft.bag_of_words(tokens, (1, 2), " "),
        "count": tft.word_count(tokens),
        "ragged count": tft.word_count(inputs["ragged_keys"]),
        "distinct": tft.deduplicate_tensor_per_row(tokens),
        "dense distinct": tft.deduplicate_tensor_per_row(tf.reshape(inputs["grid"], [-1, 4])),
        "frequency": tft.experimental.document_frequency(ids, 8),
        "idf": tft.experimental.idf(ids, 8),
        "bare idf": tft.experimental.idf(ids, 8, smooth=False, add_baseline=False),
    }
    for smooth in False, True:
        outputs[f"ids {smooth}"], outputs[f"tfidf {smooth}"] = tft.tfidf(ids, 8, smooth)
    return outputs


def structures(tft, inputs):
    sized, kept = tf.sparse.map_values(tf.abs, inputs["sparse"]), inputs["list"] * 2.0
    tft.experimental.annotate_sparse_output_shape(sized, [6])
    tft.experimental.annotate_true_sparse_output(kept)
    names = ["vector", "grid", "text", "list", "sparse_ints", "ragged", "nested"]
    return {name: inputs[name] for name in names} | {
        "sized": sized,
        "kept": kept,
        "dense": tft.sparse_tensor_to_dense_with_shape(inputs["list"], [None, 4], -1.0),
        "aligned": tft.sparse_tensor_left_align(inputs["sparse"]),
        "places": tft.segment_indices(inputs["list"].indices[:, 0]),
    }


def levels(tft, inputs):
    """Analyzers that depend on others, by every way that there is."""
    x, word = inputs["x"], inputs["word"]
    mean, path = tft.mean(x), tft.vocabulary(word, top_k=5, vocab_filename="words")

    def table_of(file):
        return tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(file, tf.string, -2, tf.int64, -1), 20
        )

    def lookup_fn(tokens, file):
        table = table_of(file)
        return table.lookup(tokens), table.size()

    keys, counts = tft.count_per_key(inputs["key"])
    fixed = tft.make_and_track_object(lambda: tf.Variable([2.0, 3.0]), "factors")
    dependent = {
        "branch": tf.cond(mean > 0, lambda: x * 2, lambda: x),
        "loop": tf.while_loop(lambda y: tf.reduce_min(y) < -1e9, lambda y: [y + mean], [x - mean])[
            0
        ],
        "nested": tf.function(lambda y: y * mean)(x),
        "ids": tft.apply_vocabulary(word, path),
        "own lookup": tft.apply_vocabulary(word, path, lookup_fn=lookup_fn),
        "own table": table_of(path).lookup(word),
        "file": x + tf.cast(tf.strings.length(tf.io.read_file(path)), tf.float32),
        "counts": tf.reduce_sum(tf.cast(inputs["key"][:, None] == keys, tf.int64) * counts, 1),
        "variable": x * fixed[1],
    }
    centered = {n: tf.cast(y, tf.float32) - tft.mean(y) for n, y in dependent.items()}
    return centered | {"third": tft.bucketize(centered["ids"] * tft.max(centered["branch"]), 3)}


_FUNCTIONS = [reductions, dtypes, distributions, counts, scaling, scaling_by_key, buckets]
_FUNCTIONS += [buckets_by_key, vocabularies, informative_vocabularies, text, structures, levels]
_FUNCTIONS += [reductions_by_element, scaling_by_element]
_ALSO_EMPTY = [reductions, distributions, scaling, buckets, vocabularies]

CASES = {each.__name__: (each, TRAINING_ROWS) for each in _FUNCTIONS}
CASES |= {f"{each.__name__}_of_nothing": (each, []) for each in _ALSO_EMPTY}
