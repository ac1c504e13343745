"""Turns a matrix, a frame or a dict into the floats that a forest reads."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import tf_private
from tf_custom_ops._tables import WHOLE, Column, Name, text_index
from tf_custom_ops.trees import _reading
from tf_custom_ops.trees._category_lists import NO_LIST, CategoryLists, Kind, Names
from tf_custom_ops.trees._forest import Feature

Values: TypeAlias = np.ndarray | tf.Tensor
# Called with each float tensor before any cast, and the indices of its features. It may raise.
FloatCheck = Callable[[tf.Tensor, Sequence[int]], None]


class Conventions(NamedTuple):
    """How a model's library takes its input. The field names are stored with the forest."""

    library: str
    has_names: bool  # False if the names are generated. A frame is then read by position.
    # Whether it reads codes, not values, from a matrix and from a categorical it has no names for.
    reads_codes: bool = False
    rounds_integer_matrices: bool = False  # To float32, although it reads floats as float64.
    lost_names: Mapping[str, str] = {}  # For a feature, why its categories' names are unknown.
    # The arguments of `CategoryLists`, if the model does not say whose names of categories it has.
    category_lists: Sequence[Names] = ()
    greatest_codes: Sequence[int | None] = ()
    vectors: Mapping[str, Sequence[str]] = {}  # The features that come from a column of vectors.


class Vocabulary:
    """Maps the names of a feature's categories to codes, in a graph with stateless stock ops."""

    def __init__(self, feature: Feature) -> None:
        names, self._unseen = feature.categories or {}, feature.unseen
        texts = {name: code for name, code in names.items() if isinstance(name, str)}
        self._texts = {name.encode(errors="surrogateescape"): code for name, code in texts.items()}
        self._numbers = {name: code for name, code in names.items() if not isinstance(name, str)}
        self._by_dtype: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self.has_text, self.has_numbers = bool(self._texts), bool(self._numbers)
        self._texts.setdefault(b"", np.nan)  # In a tensor, "" is the missing string.

    def encode_text(self, column: Column) -> Values:
        if column.tensor is not None and tf.is_symbolic_tensor(column.tensor):
            numbers = text_index.find(self._index, tf.reshape(column.tensor, [-1]))
            return tf.gather(np.array([self._unseen, *self._texts.values()], np.float64), numbers)
        text, missing = column.array.values, column.array.missing
        assert isinstance(text, _tables.Text)
        entries, indices = text.distinct_bytes(missing)
        found = map(self._texts.get, entries, itertools.repeat(self._unseen))
        codes = np.fromiter(found, np.float64, len(entries))[indices]
        return codes if missing is None else np.where(missing.ravel(), np.nan, codes)

    def encode_numbers(self, values: Values) -> Values:
        dtype = tf.as_dtype(values.dtype)
        names, codes = self._sorted("float64" if dtype.is_floating else dtype.name)
        if isinstance(values, np.ndarray):  # TensorFlow's ops would take most of one row's time.
            values = values.astype(names.dtype, copy=False)
            places = np.minimum(np.searchsorted(names, values), len(names) - 1)
            found = np.where(names[places] == values, codes[places], self._unseen)
            return np.where(np.isnan(values), np.nan, found)
        values = tf.cast(values, names.dtype)
        places = tf.minimum(tf.searchsorted(names, values), len(names) - 1)
        is_known = tf.equal(tf.gather(names, places), values)
        found = tf.where(is_known, tf.gather(codes, places), np.float64(self._unseen))
        return tf.where(tf.math.is_nan(values), values, found) if dtype.is_floating else found

    @functools.cached_property
    def _index(self) -> dict[str, np.ndarray]:
        with tf_private.eager_mode():
            index = text_index.make(tf.constant(list(self._texts)))
            return {name: np.asarray(part) for name, part in index.items()}

    def _sorted(self, dtype: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the names that a column of `dtype` can hold, as float64 or int64, and codes."""
        if dtype not in self._by_dtype:
            if dtype == "float64":
                kept = [name for name in self._numbers if float(name) == name] or [0]
                names = np.array(kept, np.float64)
            else:  # A uint64 wraps around, as the values will.
                low = 0 if dtype == "uint64" else -(2**63)
                kept = [x for x in self._numbers if x % 1 == 0 and low <= x < low + 2**64] or [0]
                names = np.array([int(name) % 2**64 for name in kept], np.uint64).view(np.int64)
            codes = np.array([self._numbers.get(name, self._unseen) for name in kept], np.float64)
            order = np.argsort(names)
            self._by_dtype[dtype] = names[order], codes[order]
        return self._by_dtype[dtype]


class InputReader:
    """Matches a user's columns to a forest's features, and converts them to floats.

    `used` has the indices of the features that some split reads. The others may be absent.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        used: Sequence[int],
        dtype: type[np.floating],
        conventions: Conventions,
    ) -> None:
        self._names = [feature.name for feature in features]
        self._used, self._dtype, self._conventions = list(used) or [0], dtype, conventions
        self._vocabularies = {i: Vocabulary(x) for i, x in enumerate(features) if x.categories}
        self._features = features
        self._lists = CategoryLists(conventions.category_lists, conventions.greatest_codes)
        self._last_placed: tuple[tuple[Kind, ...], dict[int, Vocabulary]] | None = None
        self._encodes_matrix = not conventions.reads_codes and any(
            vocabulary.has_numbers for vocabulary in self._vocabularies.values()
        )

    def read(self, inputs: object, check: FloatCheck | None = None) -> Values | list[Values]:
        """Returns a matrix, or a vector for each feature, of float32 or float64."""
        if isinstance(inputs, tf.Tensor) or (type(inputs) is np.ndarray and not inputs.dtype.names):
            return self._read_matrix(inputs, check)
        if hasattr(type(inputs), "toarray"):  # Its absent values are missing or 0, by library.
            raise TypeError(f"inputs must be dense, got a {type(inputs).__name__}")
        columns = _tables.read_columns(inputs, "inputs")
        if WHOLE not in columns:
            is_frame = not isinstance(inputs, Mapping)
            return self._read_columns(self._match(columns, is_frame), check, by_name=True)
        if (tensor := columns[WHOLE].tensor) is not None:
            return self._read_matrix(_dense(tensor, "inputs"), check)
        if isinstance(inputs, list | tuple) and any(map(_has_text, inputs)):
            return self._read_matrix(np.array(inputs, object), check)
        return self._read_matrix(_numbers(columns[WHOLE]), check)

    def _read_matrix(self, matrix: Values, check: FloatCheck | None) -> Values | list[Values]:
        width = len(self._names)
        if (
            tf.is_symbolic_tensor(matrix)
            and not tf.TensorShape(matrix.shape)[1:].is_fully_defined()
        ):
            matrix = tf.ensure_shape(matrix, [None, width])
        if tuple(matrix.shape)[1:] != (width,):
            raise ValueError(
                f"inputs must be a table, or a matrix of shape [rows, {width}], got the shape "
                f"{list(matrix.shape)}"
            )
        dtype = matrix.dtype
        is_numbers = dtype.kind in "biuf" if isinstance(dtype, np.dtype) else dtype != tf.string
        if self._encodes_matrix or not is_numbers:
            needed = {*self._used, *self._lists.undecided}
            columns = {i: Column(matrix[:, i], f"inputs[:, {i}]") for i in needed}
            return self._read_columns(columns, check, by_name=False)
        if check and isinstance(matrix, tf.Tensor) and matrix.dtype.is_floating:
            check(matrix, range(width))
        rounds = self._conventions.rounds_integer_matrices
        return _floats(matrix, np.float32 if rounds else self._dtype, "inputs")

    def _match(self, columns: dict[Name, Column], is_frame: bool) -> dict[int, Column]:
        """Returns the column of each feature that has one."""
        if is_frame and not self._conventions.has_names:
            if len(columns) != len(self._names):
                raise ValueError(
                    f"inputs must have {len(self._names)} columns in the order of training, since "
                    f"the model has no names for its features, got {len(columns)}"
                )
            return dict(enumerate(columns.values()))
        for name, parts in self._conventions.vectors.items():
            if name in columns and parts[0] not in columns:
                columns |= _split_vectors(columns[name], parts)
        spelled: dict[Name, list[Name]] = {}
        for key in columns:  # XGBoost joins the levels of a name, and LightGBM replaces its spaces.
            text = " ".join(map(str, key if isinstance(key, tuple) else [key]))
            for spelling in {text, str(key).replace(" ", "_")}:
                spelled.setdefault(spelling, []).append(key)
        found = {}
        for index, name in enumerate(self._names):
            keys = [name] if name in columns else spelled.get(name, [])
            if len(keys) == 1:
                found[index] = columns[keys[0]]
        if absent := [self._names[index] for index in self._used if index not in found]:
            _tables.require(columns, absent, "the model")
        return found

    def _read_columns(
        self, columns: Mapping[int, Column], check: FloatCheck | None, *, by_name: bool
    ) -> list[Values]:
        """Without `by_name` the columns are those of a matrix, whose numbers may be codes."""
        vocabularies = (
            self._place(columns, by_name) if self._lists.undecided else self._vocabularies
        )
        vectors: dict[int, Values] = {}
        for index in self._used:
            column, vocabulary = columns[index], vocabularies.get(index)
            if check and column.tensor is not None and column.tensor.dtype.is_floating:
                check(column.tensor, [index])
            vectors[index] = self._read_column(column, index, vocabulary, by_name)
        first = self._used[0]
        for index, vector in vectors.items():
            if len({vectors[first].shape[0], vector.shape[0]} - {None}) > 1:
                raise ValueError(
                    f"{columns[index].label} has {vector.shape[0]} rows, but "
                    f"{columns[first].label} has {vectors[first].shape[0]}"
                )
        return [vectors.get(index, vectors[first]) for index in range(len(self._names))]

    def _read_column(
        self, column: Column, index: int, vocabulary: Vocabulary | None, by_name: bool
    ) -> Values:
        _require_vector(column)
        if _is_text(column):
            if vocabulary and vocabulary.has_text:
                return vocabulary.encode_text(column)
            if _is_all_missing(column):
                return np.full(column.array.values.size, np.nan)
            raise self._no_names_error(column, index)
        values = _numbers(column)
        if isinstance(values, np.ndarray):
            values = values.reshape(-1)
        elif values.shape.rank != 1:
            values = tf.reshape(values, [-1])
        reads_codes = self._conventions.reads_codes
        if vocabulary is None:
            if reads_codes and column.is_categorical:
                raise self._no_names_error(column, index)
        elif vocabulary.has_numbers:
            if by_name or not reads_codes:
                return vocabulary.encode_numbers(values)
        elif by_name and not _is_all_missing(column):
            raise TypeError(
                f"{column.label} must hold the names of its categories, which are text, got "
                f"{values.dtype.name}. Only a matrix takes their codes"
            )
        return _floats(values, self._dtype, column.label)

    def _place(self, columns: Mapping[int, Column], by_name: bool) -> dict[int, Vocabulary]:
        """Returns the vocabularies, once the types of the columns have shown whose they are."""
        kinds = tuple(_kind(columns.get(index), by_name) for index in self._lists.undecided)
        if (known := self._last_placed) and known[0] == kinds:
            return known[1]
        placed, vocabularies = self._lists.place(self._features, kinds), dict(self._vocabularies)
        if unplaced := sorted(set(self._used).intersection(self._lists.undecided) - set(placed)):
            raise TypeError(
                "LightGBM does not store which columns its names of categories belong to, and "
                f"{columns[unplaced[0]].label} may be one. Give tfco.trees.load those of the "
                "training frame, as categorical_columns=frame.select_dtypes('category').columns"
            )
        for index, own in placed.items():
            vocabularies.pop(index, None)
            if own != NO_LIST:
                vocabularies[index] = self._list_vocabularies[own]
        self._last_placed = kinds, vocabularies
        return vocabularies

    @functools.cached_property
    def _list_vocabularies(self) -> list[Vocabulary]:
        return [Vocabulary(Feature("", _reading.numbered(names))) for names in self._lists.lists]

    def _no_names_error(self, column: Column, index: int) -> TypeError:
        if index in self._vocabularies or not self._conventions.reads_codes:
            return TypeError(f"{column.label} must hold numbers, as in training, got text")
        reason = self._conventions.lost_names.get(self._names[index])
        return TypeError(
            f"the model has no names of categories for {column.label}"
            + (f", since {reason}" if reason else "")
            + ". Pass a matrix with the codes that it was trained on, and NaN for a missing value"
        )


def _dense(tensor: _tables.AnyTensor, label: str) -> tf.Tensor:
    if not isinstance(tensor, tf.Tensor):
        raise TypeError(f"{label} must be dense, got a {type(tensor).__name__}")
    return tensor


def _has_text(row: object) -> bool:
    return isinstance(row, list | tuple) and any(isinstance(value, str | bytes) for value in row)


def _is_text(column: Column) -> bool:
    return column.array.is_text if column.tensor is None else column.tensor.dtype == tf.string


def _is_all_missing(column: Column) -> bool:
    """Such a column has whichever dtype its library guessed."""
    if column.tensor is not None:
        return False
    mask = column.array.null_mask()
    return not column.array.values.size or (mask is not None and bool(mask.all()))


def _kind(column: Column | None, by_name: bool) -> Kind:
    if column is None:
        return Kind.UNKNOWN
    if column.is_categorical:
        return Kind.CATEGORICAL
    if _is_all_missing(column):
        return Kind.UNKNOWN
    if _is_text(column):
        return Kind.TEXT
    if not by_name:
        return Kind.UNKNOWN
    values = column.array.values if column.tensor is None else column.tensor
    return Kind.BOOLEANS if values.dtype.name == "bool" else Kind.NUMBERS


def _numbers(column: Column) -> Values:
    if column.tensor is not None:
        return _dense(column.tensor, column.label)
    if column.array.is_time:
        raise TypeError(
            f"{column.label} holds times: pass the numbers that the model was trained on"
        )
    array = column.read(_tables.conversions.as_numbers)
    if array.row_splits is not None:
        raise ValueError(f"{column.label} must be dense, got lists of several lengths")
    return np.asarray(array.values)


def _require_vector(column: Column) -> None:
    """Keras gives a column the shape [rows, 1]. A scalar is one row."""
    if column.tensor is not None:
        shape = _dense(column.tensor, column.label).shape
        row: tuple[int, ...] | None = () if shape.rank is None else tuple(shape)[1:]
    elif (row := column.row_shape) is None:
        raise ValueError(f"{column.label} must have one value in each row, got lists")
    if row not in ((), (1,)):
        raise ValueError(f"{column.label} must have one value in each row, got {row}")


def _split_vectors(column: Column, names: Sequence[str]) -> dict[Name, Column]:
    matrix = column.tensor if column.tensor is not None else column.array.stacked(column.label)
    if isinstance(matrix, _tables.Array):
        matrix = matrix.strings() if matrix.is_text else _numbers(column)
    if tuple(matrix.shape)[1:] != (len(names),):
        raise ValueError(f"{column.label} must be [rows, {len(names)}], got {list(matrix.shape)}")
    return {name: Column(matrix[:, i], f"{column.label}[:, {i}]") for i, name in enumerate(names)}


def _floats(values: Values, dtype: type[np.floating], label: str) -> Values:
    """Casts all but float32 and float64, which the forest itself rounds as its library does."""
    if isinstance(values, np.ndarray):
        if values.dtype in (np.float32, np.float64):
            return values
        return values.astype(np.float64 if values.dtype.kind == "f" else dtype)
    if values.dtype in (tf.float32, tf.float64):
        return values
    if values.dtype.is_complex:
        raise TypeError(f"{label} must hold real numbers, got {values.dtype.name}")
    return tf.cast(values, tf.float32 if values.dtype.is_floating else dtype)
