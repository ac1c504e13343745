"""Pickles of release 0.1 name the statistics by this path."""

from tf_custom_ops._groups.statistics import *  # noqa: F403
