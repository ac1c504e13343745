"""`QuantileNormalization`."""

import keras

from tf_custom_ops._base import Names, check_bool, check_epsilon, check_integer
from tf_custom_ops._features._ranks import Ranks
from tf_custom_ops._quantiles import MAX_BINS
from tf_custom_ops.layers._scaler import Scaler

_DISTRIBUTIONS = ("uniform", "normal")


@keras.saving.register_keras_serializable(package="tf_custom_ops")
class QuantileNormalization(Scaler):
    """Maps each value to its rank in its column, as scikit-learn's `QuantileTransformer` does.

    The minimum gets 0 and the maximum 1. Other tied values get the middle of their ranks, and a
    value between two quantiles gets a rank between theirs.

    >>> layer = tfco.layers.QuantileNormalization()
    >>> layer.adapt([1, 10, 100, 1000, 10000], verbose=False)
    >>> layer([0, 55, 100]).numpy().tolist()
    [0.0, 0.375, 0.5]

    Args:
      num_quantiles: How many quantiles to keep for each column, at most.
      output_distribution: "uniform" gives the rank, and "normal" the value of the standard normal
        distribution that has this rank, within +-5.2. The others are those of `RobustScaling`.
    """

    def __init__(
        self,
        num_quantiles: int = 1000,
        output_distribution: str = "uniform",
        *,
        fill_missing: bool = False,
        epsilon: float = 0.001,
        columns: Names | None = None,
        by: Names | None = None,
        min_count: int = 1,
        missing_is_key: bool = False,
        resumable: bool = False,
        **kwargs: object,
    ) -> None:
        if output_distribution not in _DISTRIBUTIONS:
            raise ValueError(
                f"output_distribution must be one of {_DISTRIBUTIONS}, got {output_distribution!r}"
            )
        recipe = Ranks(
            check_integer(num_quantiles, "num_quantiles", 2, MAX_BINS),
            output_distribution == "normal",
            check_bool(fill_missing, "fill_missing"),
            check_epsilon(epsilon),
        )
        super().__init__(recipe, columns, by, min_count, missing_is_key, resumable, **kwargs)
        self.num_quantiles, self.epsilon = recipe.max_length, recipe.epsilon
        self.output_distribution = output_distribution

    def get_config(self) -> dict[str, object]:
        options = ("num_quantiles", "output_distribution", "epsilon")
        return super().get_config() | {name: getattr(self, name) for name in options}
