"""The parts of Transform that have no counterpart here, and what to use instead."""

from collections.abc import Mapping
from typing import NoReturn

_NORMAL = "use tfco.layers.QuantileNormalization(output_distribution='normal'), or scale_to_z_score"
_CACHE = "use AnalyzeDataset, which is fast enough to run again"
_PTRANSFORM = "compute the value beforehand, and use it in the function as a constant"

# For each module, its missing names and the advice for each.
TOP = {
    **dict.fromkeys(
        ["scale_to_gaussian", "tukey_h_params", "tukey_location", "tukey_scale"], _NORMAL
    ),
    "apply_pyfunc": "use TensorFlow's ops, or change the data beforehand",
    "ptransform_analyzer": _PTRANSFORM,
    "pretrained_models": "load the model with make_and_track_object, and call it",
    "CsvCoder": "read the file with pandas, Polars or pyarrow.dataset, and pass that table",
    "tfxio": "import it from tfx_bsl.public, or pass tables with a DatasetMetadata",
}
CODERS = dict.fromkeys(["CsvCoder", "csv_coder"], TOP["CsvCoder"])
EXPERIMENTAL = dict.fromkeys(
    [
        "ptransform_analyzer",
        "CacheablePTransformAnalyzer",
        "PTransformAnalyzerCacheCoder",
        "SimpleJsonPTransformAnalyzerCacheCoder",
    ],
    _PTRANSFORM,
)
BEAM = {"AnalyzeDatasetWithCache": _CACHE, "analyzer_cache": _CACHE, "experimental": _PTRANSFORM}


class LeftOut:
    """A stub of a function, class or module. Importing it works, and calling it raises."""

    def __init__(self, name: str, advice: str) -> None:
        self._name, self._advice = name, advice

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        refuse(self._name, self._advice)

    def __getattr__(self, name: str) -> "LeftOut":
        if name.startswith("_"):
            raise AttributeError(name)
        return LeftOut(f"{self._name}.{name}", self._advice)


def find(module: str, name: str, advice: Mapping[str, str]) -> LeftOut:
    """Implements a module's `__getattr__`."""
    if name not in advice:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return LeftOut(name, advice[name])


def refuse(name: str, advice: str) -> NoReturn:
    raise NotImplementedError(f"tf_custom_ops.transform leaves out Transform's {name}: {advice}")


def refuse_v1(force_tf_compat_v1: bool | None) -> None:
    if force_tf_compat_v1:
        refuse("v1 mode", "drop force_tf_compat_v1=True, and the function is traced by tf.function")
