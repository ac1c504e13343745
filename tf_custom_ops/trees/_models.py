"""Finds the reader for another library's model, or for its file."""

import codecs
import contextlib
import re
from collections.abc import Iterator

from tf_custom_ops._base import files
from tf_custom_ops.trees import _lightgbm, _sklearn, _xgboost, _ydf
from tf_custom_ops.trees._forest import Forest

_PREDICT_METHODS = ("predict", "predict_proba", "decision_function")
_BOOSTERS = {"xgboost": _xgboost, "lightgbm": _lightgbm}
# Files that hold a model which we do not read, by their first bytes.
_OTHER_FORMATS = {
    rb"\{[LUiIl]": "it is in XGBoost's UBJSON format: pass the booster, or save it as .json",
    rb"binf|.{136}.\0{7}(reg|binary|multi|rank|count):": "it is in XGBoost's old binary format: "
    "pass the booster, or save it as .json",
    rb"CBM1": "CatBoost is not supported",
    rb"\x80[\x02-\x05]": "it is a pickle, which could run code: load it, and pass the model",
}


def read_model(model: object) -> Forest:
    """Reads a fitted model. The module of its class tells the library, so none is imported."""
    for cls in type(model).__mro__:
        library = cls.__module__.partition(".")[0]
        if library in ("xgboost", "lightgbm", "sklearn", "ydf"):
            with naming_the_model(f"this {type(model).__name__}"):
                if library == "sklearn":
                    return _sklearn.read_model(model, cls.__name__)
                if library == "ydf":
                    return _ydf.read_model(model, cls.__name__)
                if hasattr(model, "predict"):
                    return _BOOSTERS[library].read_model(model)
        if any(name in vars(cls) for name in _PREDICT_METHODS):
            break  # A subclass that overrides these may predict anything.
    raise TypeError(
        "the model must be one of XGBoost, LightGBM, scikit-learn or YDF, or a path, got a "
        f"{type(model).__module__}.{type(model).__name__}"
    )


def read_file(file: str, *, will_predict: bool) -> Forest:
    """Reads XGBoost's JSON or LightGBM's text. See `_xgboost.read_file` for `will_predict`."""
    content = files.read(file).removeprefix(codecs.BOM_UTF8).lstrip()
    with naming_the_model(file):
        if re.match(rb'\{\s*"', content):
            return _xgboost.read_file(content, will_predict=will_predict)
        if re.match(rb"tree\r?\n", content):
            return _lightgbm.read_text(content.decode().replace("\r\n", "\n"))
        for start, reason in _OTHER_FORMATS.items():
            if re.match(start, content, re.DOTALL):
                raise ValueError(reason)
        raise ValueError(
            "it is neither XGBoost's JSON nor LightGBM's text, as their save_model writes them in "
            f"UTF-8. It begins with {content[:20]!r}"
        )


@contextlib.contextmanager
def naming_the_model(model: str) -> Iterator[None]:
    """Turns a reader's errors, also those of a malformed model, into a ValueError that names it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot read {model}: {error}") from None
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(
            f"cannot read {model}: it is damaged or of a new kind ({cause})"
        ) from error
