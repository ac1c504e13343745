"""Saves, loads and runs a transform_fn: the SavedModel of an analyzed `preprocessing_fn`."""

from __future__ import annotations

import collections
import dataclasses
import functools
import io
import json
import shutil
import threading
import uuid
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.protobuf.meta_graph_pb2 import TensorInfo

from tf_custom_ops import saved_model
from tf_custom_ops._analysis import Dataflow, flatten
from tf_custom_ops._base import files, tf_private
from tf_custom_ops._graphs import graph_defs, model_files, old_ops
from tf_custom_ops._tables import AnyTensor, Name, casting
from tf_custom_ops.transform import _assets
from tf_custom_ops.transform._assets import ASSET_MAP, FUNCTION, METADATA, PARTS, Scratch
from tf_custom_ops.transform._feature import Feature, Features, Scalar, features_of, source_columns

_FORMAT = 3
_MANIFEST = "assets.extra/tf_custom_ops.json"
ASSETS = "assets"
_V1_TAG, _V1_SIGNATURE = "transform", "transform_signature"
_FILL_OPS = {"InitializeTableFromTextFileV2", "InitializeTableV2", "LookupTableImportV2"}
_FILL_OPS |= {"InitializeTableFromDataset"}
_CACHED_SIGNATURES = 64

Tensors = dict[str, AnyTensor]
FlatFunction = Callable[[list[tf.Tensor]], list[tf.Tensor]]


@dataclasses.dataclass
class Manifest:
    """A JSON file that we add to the SavedModel. Its methods take that model's folder.

    Attributes:
      ranges: The least and the greatest id of each output of ids.
      asset_names: The file name for each key that `TFTransformOutput` accepts.
      checksums: The size and the CRC-32 of each asset. Format 1 has none.
      raw: The inputs to parse from a served `Example`. Before format 3, that was all of them.
    """

    inputs: Features
    outputs: Features
    ranges: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    asset_names: dict[str, str] = dataclasses.field(default_factory=dict)
    checksums: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    raw: Features = dataclasses.field(default_factory=dict)

    def write(self, folder: Path) -> None:
        """Writes the file, with the checksums of the assets that the SavedModel has now."""
        assets = sorted((folder / ASSETS).glob("*"))
        checksums = {each.name: _checksum(each.read_bytes()) for each in assets}
        fields = {"format": _FORMAT} | dataclasses.asdict(self) | {"checksums": checksums}
        (file := folder / _MANIFEST).parent.mkdir()
        files.write_in_place(file, json.dumps(fields).encode())

    @classmethod
    def read(cls, folder: str) -> Manifest | None:
        """Returns None for a SavedModel that Transform wrote."""
        if not files.exists(file := files.join(folder, _MANIFEST)):
            return None
        fields = _read_json(file)
        if isinstance(version := fields.pop("format", None), int) and version > _FORMAT:
            raise ValueError(
                f"{file} has format {version}, but this version reads only up to {_FORMAT}: "
                "upgrade tf-custom-ops"
            )
        expected = {each.name for each in dataclasses.fields(cls)}
        if version == 1:
            fields["checksums"] = {}
        if version in (1, 2):
            fields["raw"] = fields.get("inputs")
        if version not in (1, 2, _FORMAT) or fields.keys() != expected:
            raise _damaged(file, "it does not have the fields of its format")
        if not all(isinstance(each, dict) for each in fields.values()):
            raise _damaged(file, "a field is not a JSON object")
        try:
            for side in "inputs", "outputs", "raw":
                fields[side] = {name: Feature(**each) for name, each in fields[side].items()}
        except (TypeError, ValueError) as error:
            raise _damaged(file, str(error)) from None
        if version == 1:  # It rounded every number to an inferred float32, and was analyzed so.
            for feature in *fields["inputs"].values(), *fields["raw"].values():
                feature.is_inferred = False
        return cls(**fields)

    def verify(self, folder: str, assets: Iterable[str] | None = None) -> None:
        """Raises ValueError unless these assets, by default all, are as they were written."""
        for name in self.checksums if assets is None else filter(self.checksums.get, assets):
            if not files.exists(file := files.join(folder, ASSETS, name)):
                raise _damaged(file, "it is missing")
            if (found := _checksum(files.read(file))) != self.checksums[name]:
                raise _damaged(file, f"its {found[0]:,} bytes are not those that were written")


def _read_json(file: str) -> dict[str, Any]:
    """Returns the JSON object in a file."""
    try:
        fields = json.loads(files.read(file))
    except (ValueError, RecursionError) as error:
        raise _damaged(file, f"it is not JSON ({error})") from None
    if not isinstance(fields, dict):
        raise _damaged(file, "it holds no JSON object")
    return fields


def _checksum(content: bytes) -> list[int]:
    return [len(content), zlib.crc32(content)]


def _damaged(file: str, fault: str) -> ValueError:
    return ValueError(f"{file} is damaged: {fault}. Copy or write the folder again")


class Signature:
    """A transform_fn, pruned to some of its inputs and the outputs that need only those.

    Args:
      function: From the flat tensors of `inputs` to those of `outputs`.
    """

    def __init__(
        self,
        function: FlatFunction,
        inputs: Mapping[str, tf.TypeSpec],
        outputs: Mapping[str, tf.TypeSpec],
    ) -> None:
        self._function, self.inputs, self.outputs = function, inputs, outputs
        self._by_dtype: dict[tf.DType, list[str]] = collections.defaultdict(list)
        for name, spec in inputs.items():
            self._by_dtype[spec.dtype].append(name)

    def run(self, inputs: Mapping[str, AnyTensor]) -> Tensors:
        return self._pack_outputs(self._function(flatten([inputs[name] for name in self.inputs])))

    def run_lists(self, inputs: Mapping[str, list[Scalar]]) -> Tensors:
        """`run` for flat lists of one length, eagerly.

        It makes one tensor for each dtype, since one for each column is slow for small requests.
        """
        matrices = [
            tf_private.EagerTensor([inputs[name] for name in names], "", dtype.as_datatype_enum)
            for dtype, names in self._by_dtype.items()
        ]
        return self._pack_outputs(self._on_matrices(matrices))

    @functools.cached_property
    def _on_matrices(self) -> FlatFunction:
        def call(*matrices: tf.Tensor) -> list[tf.Tensor]:
            columns: Tensors = {}
            for names, matrix in zip(self._by_dtype.values(), matrices, strict=True):
                columns |= zip(names, tf.unstack(matrix), strict=True)
            return self._function([columns[name] for name in self.inputs])

        specs = [tf.TensorSpec([len(names), None], each) for each, names in self._by_dtype.items()]
        graph = tf.function(call, autograph=False).get_concrete_function(*specs).graph
        return tf_private.pruned(graph, graph.inputs[: len(specs)], list(graph.outputs))

    def _pack_outputs(self, flat: list[tf.Tensor]) -> Tensors:
        tensors = iter(flat)
        return {name: _pack_next(tensors, spec) for name, spec in self.outputs.items()}


class SavedFunction:
    """A loaded transform_fn, ours or Transform's, that can be pruned to some of its outputs.

    Attributes:
      loaded: Owns the tables, variables and assets.
      needs: For each output, the inputs that it is computed from.
    """

    def __init__(self, folder: Path, owner: object) -> None:
        """`owner` keeps the folder on the disk, and lives as long as any function that needs it."""
        graphs = model_files.read_model(str(folder), None).meta_graphs
        v1 = next((each for each in graphs if _V1_SIGNATURE in each.signature_def), None)
        self.loaded = saved_model.load(folder, None if v1 is None else _V1_TAG)
        if v1 is None:
            self._open_v2(folder)
        else:
            signature, graph = v1.signature_def[_V1_SIGNATURE], self.loaded.graph
            self._inputs = inputs = _tensors_of(signature.inputs, graph)
            self._outputs = outputs = _tensors_of(signature.outputs, graph)
            self.input_specs = {name: casting.type_of(each) for name, each in inputs.items()}
            self.output_specs = {name: casting.type_of(each) for name, each in outputs.items()}
            self._flow, self._effects = Dataflow(graph, inputs), dict[tf.Operation, list[str]]()
        self.needs = {name: self._columns_for(each) for name, each in self._outputs.items()}
        self._pruned = functools.lru_cache(_CACHED_SIGNATURES)(self._prune)
        self._pruning = threading.Lock()  # TensorFlow changes a graph while it prunes it.
        for captured, _ in self._flow.graph.captures:
            captured.owner = owner
            if tf_private.resource_of(captured) is not None:
                _assets.free_when_unused(captured)

    def outputs_of(self, inputs: Collection[str]) -> list[str]:
        return [name for name, needs in self.needs.items() if all(n in inputs for n in needs)]

    def signature(self, given: Collection[str], outputs: Iterable[str]) -> Signature:
        """Returns the signature of `outputs`. It also runs the assertions on the `given` inputs."""
        effects = (op for op, needs in self._effects.items() if all(n in given for n in needs))
        return self._pruned(tuple(outputs), tuple(effects))

    def _prune(self, outputs: tuple[str, ...], effects: tuple[tf.Operation, ...]) -> Signature:
        # An `Evaluator` would repack the results, which is a tenth of a small request's time.
        fetches = [*flatten([self._outputs[name] for name in outputs]), *effects]
        with self._pruning, tf.init_scope():
            names = self._columns_for(fetches)
            feeds = flatten([self._inputs[name] for name in names])
            function = tf_private.pruned(self._flow.graph, feeds, fetches)
        inputs = {name: self.input_specs[name] for name in names}
        return Signature(function, inputs, {name: self.output_specs[name] for name in outputs})

    def _columns_for(self, tensors: object) -> list[str]:
        return list(map(str, self._flow.columns_for(tensors)))

    def _open_v2(self, folder: Path) -> None:
        if not hasattr(self.loaded, "transform_fn"):
            raise ValueError(f"{folder.name} is a SavedModel, but not of a preprocessing_fn")
        saved = self.loaded.transform_fn
        [function] = getattr(saved, "concrete_functions", [saved])
        graph = function.graph
        self.input_specs = dict(function.structured_input_signature[0][0])
        self.output_specs = dict(function.structured_outputs)
        self._outputs = _group_by_name(graph.outputs, self.output_specs)
        # TensorFlow makes each output wait for every side effect, which would prevent pruning.
        for output in graph.outputs:
            if output.op.type == "Identity":
                tf_private.set_control_inputs(output.op, [])
        self._inputs = _group_by_name(graph.inputs, self.input_specs)
        self._flow = Dataflow(graph, self._inputs)
        self._flow.unchain_observers()
        self._effects = {op: self._columns_for(op) for op in self._flow.effects()}


def _group_by_name(
    tensors: list[tf.Tensor], specs: Mapping[str, tf.TypeSpec]
) -> dict[str, list[tf.Tensor]]:
    """Groups a function's flat tensors, which are in the order of their names, by name."""
    remaining = iter(tensors)
    return {name: [next(remaining) for _ in flatten(specs[name])] for name in sorted(specs)}


def _tensors_of(infos: Mapping[str, TensorInfo], graph: tf.Graph) -> Tensors:
    with graph.as_default():
        find = tf.compat.v1.saved_model.get_tensor_from_tensor_info
        return {name: find(infos[name], graph) for name in sorted(infos)}


def _pack_next(tensors: Iterator[tf.Tensor], spec: tf.TypeSpec) -> AnyTensor:
    """Builds a value of `spec` from the next flat tensors."""
    if type(spec) is tf.TensorSpec and tf.executing_eagerly():
        return next(tensors)
    parts = []
    for part_spec in flatten(spec):
        parts.append(next(tensors))
        parts[-1].set_shape(part_spec.shape)
    return tf.nest.pack_sequence_as(spec, parts, expand_composites=True)


class TransformFn:
    """A private copy of Transform's folder, and its function. Layers and threads may share one.

    Args:
      fill: Writes the folder's content to the path that it is given.
    """

    def __init__(self, fill: Callable[[Path], None]) -> None:
        self._scratch = Scratch()
        self.folder = self._scratch.path
        self._function: SavedFunction | None = None
        self._loading = threading.Lock()
        self.signature = functools.lru_cache(_CACHED_SIGNATURES)(self._signature)
        with tf.init_scope():
            fill(self.folder)
        self.manifest = Manifest.read(str(self.folder / FUNCTION)) or self._implied_manifest()

    def _implied_manifest(self) -> Manifest:
        """Describes a SavedModel that Transform wrote, which has no manifest."""
        inputs = features_of(self.load().input_specs, "inputs")
        return Manifest(inputs, features_of(self.load().output_specs, "outputs"), raw=inputs)

    def load(self) -> SavedFunction:
        """Loads the function on the first call. Writing the folder does not need it."""
        with self._loading:
            if self._function is None:
                with tf.init_scope():
                    self._function = SavedFunction(self.folder / FUNCTION, self._scratch)
            return self._function

    def _signature(self, columns: tuple[Name, ...]) -> Signature:
        """Returns the signature with every output that can be computed from these columns."""
        function, present = self.load(), set(columns)
        inputs = self.manifest.inputs.items()
        given = [n for n, each in inputs if present.issuperset(source_columns(n, each, present))]
        if not (possible := function.outputs_of(given)):
            name, needs = next(iter(function.needs.items()))
            raise ValueError(
                f"no output can be computed from the columns {given or list(map(str, columns))}: "
                f"{name!r}, for one, needs {needs}"
            )
        return function.signature(given, [n for n in self.manifest.outputs if n in possible])

    @classmethod
    def open(cls, location: str) -> TransformFn:
        """Copies a folder. It converts ops that TensorFlow has lost, so exports need no plugin."""

        def fill(folder: Path) -> None:
            copy_parts(location, folder)
            graphs = model_files.read_model(str(function := folder / FUNCTION)).meta_graphs
            ops = set().union(*(graph_defs.op_names(each.graph_def) for each in graphs))
            if not ops.isdisjoint([old_ops.BUCKETIZE, old_ops.CONTRIB_BUCKETIZE]):
                saved_model.convert(old := function.rename(folder / "old"), function)
                shutil.rmtree(old)

        return cls._loaded(fill)

    @classmethod
    def from_archive(cls, archive: bytes) -> TransformFn:
        try:
            return cls._loaded(zipfile.ZipFile(io.BytesIO(archive)).extractall)
        except (zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"the folder in the layer's config is damaged: {error}") from None

    @classmethod
    def _loaded(cls, fill: Callable[[Path], None]) -> TransformFn:
        transform_fn = cls(fill)
        transform_fn.load()  # If it is damaged, it is refused now.
        return transform_fn

    @functools.cached_property
    def archive(self) -> bytes:
        """The folder as a zip file."""
        self.manifest.verify(str(self.folder / FUNCTION))
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
            for path in sorted(self.folder.rglob("*")):
                file.write(path, path.relative_to(self.folder))
        return content.getvalue()


def copy_parts(location: str, folder: Path) -> None:
    """Copies the function and the metadata of one write. Raises ValueError if they are damaged."""

    def copy(find: Callable[[str], str]) -> None:
        function = find(FUNCTION)
        model_files.verify_checkpoint(model_files.read_model(function), function)
        if manifest := Manifest.read(function):
            manifest.verify(function)
        files.copy(function, str(folder / FUNCTION))
        if files.is_folder(metadata := find(METADATA)):
            read_asset_map(metadata)
            files.copy(metadata, str(folder / METADATA))

    files.read_parts(location, copy)


def read_asset_map(metadata: str) -> dict[str, str]:
    return _read_json(file) if files.exists(file := files.join(metadata, ASSET_MAP)) else {}


def write(folder: Path, manifest: Manifest, location: str) -> None:
    """Copies a private folder to a user's location, and adds a schema if it has none."""
    from tf_custom_ops.transform import _metadata  # It needs the extra.

    def fill(new: Path) -> None:
        files.copy(str(folder), str(new))
        manifest.verify(str(new / FUNCTION))
        if not (new / METADATA).exists():
            _metadata.require_known_shapes(manifest.outputs)
            metadata = _metadata.of_features(manifest.outputs, manifest.ranges)
            _metadata.write_metadata(metadata, new / METADATA)
            if manifest.asset_names:
                asset_map = json.dumps(manifest.asset_names).encode()
                files.write_in_place(new / METADATA / ASSET_MAP, asset_map)

    files.replace_parts(location, PARTS, fill)


def save(
    function: tf.types.experimental.ConcreteFunction,
    kept: Iterable[object],
    manifest: Manifest,
    folder: Path,
) -> None:
    """Writes the SavedModel as Transform would. `kept` are the objects that the function made."""
    filled = {op.inputs[0].ref() for op in function.graph.get_operations() if op.type in _FILL_OPS}
    resources = []
    for handle, placeholder in function.graph.captures:
        if (resource := tf_private.resource_of(handle)) is not None:
            resources.append(resource)
            if placeholder.ref() in filled:  # The function itself fills it, on every call.
                tf_private.forget_initializer(resource)
    tf_private.number_inputs_as_given(function)
    module = tf.Module()
    module.transform_fn = function
    module.kept = [*kept, *resources, *function.variables]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with files.os_errors():  # TensorFlow makes the one function the signature `serving_default`.
        tf.saved_model.save(module, str(folder), options=options)
    _rename_tables(folder)
    manifest.write(folder)


def _rename_tables(folder: Path) -> None:
    """Renames the tables that TensorFlow has named after a local path, which must not leak."""
    model = model_files.read_model(str(folder))
    names = collections.defaultdict[bytes, str](lambda: f"hash_table_{uuid.uuid4()}")
    for node in graph_defs.all_nodes(model.meta_graphs[0].graph_def):
        if node.op == "HashTableV2" and b"/" in node.attr.get("shared_name", AttrValue()).s:
            node.attr["shared_name"].s = names[node.attr["shared_name"].s].encode()
    if names:
        model_files.write_model(model, folder)
        (folder / "fingerprint.pb").unlink(missing_ok=True)  # It describes the graph as it was.
