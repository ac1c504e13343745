"""The compiled ops, argument checks, type aliases, files and protos, for all other packages."""

# ruff: noqa: F401

from tf_custom_ops._base import files, protos, tf_private
from tf_custom_ops._base._arguments import (
    ArrowStreamable,
    Data,
    Foreign,
    Frame,
    Json,
    Names,
    Nested,
    Untyped,
    Weights,
    as_list,
    check_bool,
    check_epsilon,
    check_integer,
    check_names,
    warn,
)
from tf_custom_ops._base._library import library_path, ops
from tf_custom_ops._base._resources import Resource, ResourceHolder, check_bytes
