"""The base of layers that map numbers to floats, and can undo that."""

from typing import Any

from tf_custom_ops._base import Data, Names
from tf_custom_ops._features._feature import Keying
from tf_custom_ops._features._ranks import Ranks
from tf_custom_ops._features._scaling import Scaling
from tf_custom_ops.layers._column_layer import ColumnLayer


class Scaler(ColumnLayer):
    """A column that had no values at all has nothing to go by, so all its values count as gaps."""

    def __init__(
        self,
        recipe: Ranks | Scaling,
        columns: Names | None = None,
        by: Names | None = None,
        min_count: int = 1,
        missing_is_key: bool = False,
        resumable: bool = False,
        **kwargs: object,
    ) -> None:
        keying = Keying.checked(by, min_count, missing_is_key)
        super().__init__(recipe, columns, keying, resumable, **kwargs)
        self._check_gives_floats()
        self.fill_missing = recipe.fill_missing

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"fill_missing": self.fill_missing}

    def inverse(self, y: Data) -> Any:
        """Returns the values that the layer maps to `y`. With `by`, `y` must have the keys too.

        Like a call, it works in a model and in an export. Float64 stays float64.
        """
        return self(y, invert=True)

    def _output_dtype(self, inputs_dtype: str, invert: bool) -> str:
        if not invert:
            return self.dtype_policy.compute_dtype
        return "float64" if inputs_dtype == "float64" else self.variable_dtype
