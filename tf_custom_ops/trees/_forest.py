"""The in-memory form of a forest, into which every library's models are read.

A row's values are cast to `input_dtype`, and it goes down each tree to a leaf. Starting from `base`
the leaves are added in the order of the trees, in the dtype of `base`. That sum over `divisor` is
the raw score, and `link(scale * raw)` is the value.
"""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from tf_custom_ops._base import Json

Output = Literal["value", "raw", "leaf"]
_OUTPUTS = get_args(Output)


def check_output(output: Output) -> Output:
    if output not in _OUTPUTS:
        raise ValueError(f"output must be one of {_OUTPUTS}, got {output!r:.80}")
    return output


class Operator(enum.IntEnum):
    """When a value x that is not missing takes a split's `yes` branch. Comparisons are exact."""

    AT_MOST = 0  # x <= threshold
    BELOW = 1  # x < threshold
    AT_LEAST = 2  # x >= threshold
    ONE_OF = 3  # x, rounded as `Forest.rounding` says, is in the split's `categories`


class Link(enum.IntEnum):
    """The function from a row's scaled raw scores z to its values. The numbers are stored."""

    IDENTITY = 0
    SIGMOID = 1
    SOFTMAX = 2
    EXP = 3
    SOFTPLUS = 4  # log(1 + exp(z))
    SIGNED_SQUARE = 5  # z * abs(z)
    STEP = 6  # 1 if z > 0, else 0
    SORT = 7  # The row's outputs in ascending order.


@dataclasses.dataclass(frozen=True, eq=False)
class Tree:
    """Arrays with an entry for each node. The root is node 0, and the others are in any order.

    Nodes that the root does not reach are ignored, and so are the fields of a split at a leaf.
    A field that is a scalar applies to all nodes.
    """

    yes: np.ndarray  # The child if the test holds. Negative at a leaf.
    no: np.ndarray
    feature: np.ndarray  # An index into `Forest.features`.
    operator: np.ndarray | Operator
    threshold: np.ndarray  # It may be infinite. No comparison with NaN holds.
    yes_if_missing: np.ndarray | bool
    values: np.ndarray  # [nodes, width], with the tree's weight applied. Only leaves count.
    first_output: int = 0  # A leaf is added to this output and the `width - 1` after it.
    # The codes of each ONE_OF split, by node. Any other code takes the `no` branch.
    categories: Mapping[int, np.ndarray] = dataclasses.field(default_factory=dict)
    # Whether the split takes values in `Forest.missing_range` as missing, besides NaN.
    uses_missing_range: np.ndarray | bool = False
    leaf_ids: np.ndarray | None = None  # What the output "leaf" gives. By default, the node.
    gain: np.ndarray | None = None  # For display only.


class Feature(NamedTuple):
    """The name of a column that the trees read, and the names of its categories."""

    name: str
    # The code of each category that has a name: a str, int, float or bool.
    categories: Mapping[str | int | float, float] | None = None
    unseen: float = np.nan  # The code of any other name.


@dataclasses.dataclass(frozen=True, eq=False)
class Forest:
    """Trees, and the rules by which their library compares inputs and adds up leaves."""

    trees: Sequence[Tree]
    features: Sequence[Feature]
    base: np.ndarray  # [outputs], float32 or float64. Raw scores and values have its dtype.
    input_dtype: type[np.floating]  # float32 or float64.
    divisor: float = 1.0
    scale: float = 1.0
    link: Link = Link.IDENTITY
    # How a value becomes a category's code. With "exact", codes need not be integers.
    rounding: Literal["floor", "truncate", "exact"] = "exact"
    missing_range: tuple[float, float] = (0.0, 0.0)  # Inclusive. See `Tree.uses_missing_range`.
    # Each input's importance, in any unit.
    gains: Mapping[str, float] = dataclasses.field(default_factory=dict)
    # JSON that is stored with the forest. The reader of a library puts its `Conventions` here.
    metadata: Json = dataclasses.field(default_factory=dict)
