"""How a statistic describes itself to the kernels."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from tf_custom_ops._base import Json
from tf_custom_ops._tables import Array, ColumnType, conversions

# The ops have an attribute `{role}_columns` for each.
Role = Literal["value", "weight", "order", "partner"]


class Input(NamedTuple):
    """A column, and how it is read. One that is read in two ways is two inputs."""

    name: Hashable
    conversion: conversions.Conversion = conversions.as_numbers
    takes_vectors: bool = False  # Then each of their elements has a result of its own.
    needs_weight: bool = False  # Whether a row's values are gaps if the table gives it no weight.


class Request(NamedTuple):
    """One result that a kernel computes for each group."""

    kernel: str  # Its name in cc/core/aggregate.
    inputs: Mapping[Role, Input]
    parameters: Sequence[float] = ()
    shape: tuple[int | None, ...] = ()  # For one element of a vector. (None,) is a list.
    takes_weights: bool = True
    takes_ragged_values: bool = True

    def weighted_by(self, weights: Hashable) -> Request:
        """A request with weights keeps them. A kernel that takes none skips rows of weight 0."""
        if weights is None or "weight" in self.inputs:
            return self
        if self.takes_weights:
            return self._replace(inputs={**self.inputs, "weight": Input(weights)})
        values = self.inputs["value"]._replace(needs_weight=True)
        return self._replace(inputs={**self.inputs, "value": values})


@dataclasses.dataclass(eq=False)
class Statistic(abc.ABC):
    """Its fields are its arguments, and so its config. Those of the type `str` name columns."""

    # Whether no values give 0, as for a count. Otherwise they give nothing to go by.
    _is_total: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            is_left_out = value is None and field.default is None
            if str(field.type).startswith("str") and not (isinstance(value, str) or is_left_out):
                raise TypeError(f"{field.name} must be the name of a column, got {value!r}")

    @abc.abstractmethod
    def _requests(self) -> Sequence[Request]:
        """Returns what the kernels must compute. `tfco.data.aggregate` needs it to be one thing."""

    def _finish(self, results: Sequence[Array], types: Mapping[Role, ColumnType]) -> object:
        """Returns the statistic of all groups, from the result of each request.

        `types` are those of the first request's inputs.
        """
        return results[0]

    def __setstate__(self, state: Json) -> None:
        vars(self).update(_from_first_release(type(self), state) if "_column" in state else state)


def _from_first_release(kind: type[Statistic], state: Json) -> Json:
    """A pickle of 0.1 has the kernel's parameters in place of the arguments."""
    first, *others = state["_parameters"] or [None]
    known = {name: state.get(f"_{name}") for name in ("column", "weights", "order_by")}
    known |= {"ddof": first, "last": first, "epsilon": first, "interpolate": False}
    known["fractions"] = np.reshape(others, state["_shape"]).tolist() if "_shape" in state else None
    return {field.name: known[field.name] for field in dataclasses.fields(kind)}
