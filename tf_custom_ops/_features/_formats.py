"""What a layer writes into its config, into a weights file and into a checkpoint.

All three have one header. docs/reference/formats.md says what each format holds.
"""

import base64
import io
import json
import re
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from tf_custom_ops._analysis import Arrays
from tf_custom_ops._base import Json
from tf_custom_ops._features import _keys
from tf_custom_ops._features._feature import Feature, Learned
from tf_custom_ops._features._layout import Layout
from tf_custom_ops._tables import WHOLE

FORMAT = 4
_NOTE = "note_"  # Marks the notes among the entries of a weights file.

# Facts by which earlier state gives the results that it did, until the layer is adapted again.
_BEFORE_FORMAT_4 = {"empty_is_key": True, "folds_need_training": True, "unadapted_is_bin_0": True}

_BOOLS = {b"True": b"1", b"true": b"1", b"False": b"0", b"false": b"0"}
_DATE = re.compile(rb"(\d{4}-\d\d-\d\d([ T][\d:.]+)?)(Z|([-+]\d\d):?(\d\d))?")


def to_config(feature: Feature, learned: Learned) -> dict[str, object]:
    encoded = {"arrays": _encode(learned.arrays), "notes": _encode(learned.notes)}
    return _header(feature, learned.layout) | encoded


def from_config(layer_name: str, feature: Feature, config: Json) -> Learned:
    """The arrays are left out if the layer had learned nothing, and in format 2 if it had keys."""
    layout = _read_header(layer_name, feature, config)
    return Learned(layout, _decode(config["arrays"]), _decode(config.get("notes", {})))


def to_entries(feature: Feature, learned: Learned) -> Arrays:
    header = np.frombuffer(json.dumps(_header(feature, learned.layout)).encode(), np.uint8)
    notes = {_NOTE + name: note for name, note in learned.notes.items()}
    return {"header": header} | learned.arrays | notes


def from_entries(layer_name: str, feature: Feature, entries: Arrays) -> Learned:
    header = json.loads(entries["header"].tobytes())
    layout = _read_header(layer_name, feature, header)
    notes = {n.removeprefix(_NOTE): entry for n, entry in entries.items() if n.startswith(_NOTE)}
    arrays = {n: entry for n, entry in entries.items() if n != "header" and not n.startswith(_NOTE)}
    if header["format"] == 2 and np.size(arrays.get("key_lengths", ())):
        feature.check(layout, arrays)
        arrays = _with_categories_by_value(arrays, len(feature.keying.by))
    return Learned(layout, arrays, notes)


class CheckpointHeader(tf.train.experimental.PythonState):
    """A checkpoint restores this before any variable, so a refusal changes none."""

    def __init__(self, write: Callable[[], object], read: Callable[[Json], None]) -> None:
        self._write, self._read = write, read

    def serialize(self) -> str:
        return json.dumps(self._write())

    def deserialize(self, string_value: str) -> None:
        self._read(json.loads(string_value))


def _header(feature: Feature, layout: Layout) -> dict[str, object]:
    """Facts and settings are strings of JSON, so that Keras cannot turn their lists to tuples."""
    return {
        "format": FORMAT,
        "layout": [[None if n is WHOLE else n, width] for n, width in layout.widths.items()],
        "facts": json.dumps(layout.facts),
        "settings": json.dumps(feature.settings),
    }


def _read_header(layer_name: str, feature: Feature, header: Json) -> Layout:
    if header["format"] not in range(2, FORMAT + 1):
        raise ValueError(
            f"{layer_name} was stored in format {header['format']}, "
            f"but this release reads formats up to {FORMAT}"
        )
    for name, stored in json.loads(header.get("settings", "{}")).items():
        if (own := feature.settings.get(name)) != stored:
            raise ValueError(
                f"the stored state does not fit {layer_name}: it was learned with "
                f"{name} = {stored}, but the layer has {own}"
            )
    widths = {WHOLE if name is None else name: width for name, width in header["layout"]}
    facts = json.loads(header.get("facts", "{}"))
    return Layout(widths, facts | (_BEFORE_FORMAT_4 if header["format"] < 4 else {}))


def _with_categories_by_value(arrays: Arrays, num_parts: int) -> Arrays:
    """Format 2 has a categorical's bools and dates as words. Each such key gets a twin by value."""
    texts = _keys.from_arrays(arrays)
    first = _keys.split(texts[0].numpy(), num_parts)
    if list(map(_by_value, first)) == first:
        return arrays
    keys = [_keys.split(text, num_parts) for text in texts.numpy()]
    parts = [tf.constant(list(map(_by_value, part))) for part in zip(*keys, strict=True)]
    both, places = np.unique(tf.concat([texts, _keys.joined(parts)], 0).numpy(), return_index=True)
    groups = np.append(0, places % len(keys) + 1)
    axes = {"statistics": 0, "starts": 1, "lengths": 1}
    twinned = {
        name: arrays[name].take(groups, axis) for name, axis in axes.items() if name in arrays
    }
    return arrays | twinned | _keys.to_arrays(tf.constant(both))


def _by_value(word: bytes) -> bytes:
    if (date := _DATE.fullmatch(word)) is None:
        return _BOOLS.get(word, word)
    try:
        microseconds = int(np.datetime64(date[1].decode(), "us").astype(np.int64))
    except ValueError:
        return word
    minutes_ahead = int(date[4]) * 60 + int(date[4][:1] + date[5]) if date[4] else 0
    return b"%d" % (microseconds - minutes_ahead * 60_000_000)


def _encode(arrays: Arrays) -> dict[str, str]:
    encoded = {}
    for name, array in arrays.items():
        np.save(stream := io.BytesIO(), array)
        encoded[name] = base64.b64encode(stream.getvalue()).decode()
    return encoded


def _decode(texts: Mapping[str, str]) -> Arrays:
    return {name: np.load(io.BytesIO(base64.b64decode(text))) for name, text in texts.items()}
