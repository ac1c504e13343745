"""Group-by: the statistics, the plan of an aggregation, its state, and rolling windows."""

# ruff: noqa: F401

from tf_custom_ops._groups import statistics
from tf_custom_ops._groups._aggregate import aggregate
from tf_custom_ops._groups._plan import (
    Plan,
    Use,
    describe_spec,
    is_kernel_input,
    is_key_dtype,
    type_of_spec,
)
from tf_custom_ops._groups._rolling import rolling
from tf_custom_ops._groups._rolling_state import RollingState
from tf_custom_ops._groups._state import Groups, Part, Results
from tf_custom_ops._groups._timed_rows import Definition
from tf_custom_ops._groups._times import Amount
from tf_custom_ops._groups.statistics import *  # noqa: F403
from tf_custom_ops._groups.statistics import Input, Request, Role, Statistic
