"""The paths at which Transform's users import what has to do with schemas."""

from tf_custom_ops.transform.tf_metadata import dataset_metadata, metadata_io, schema_utils

__all__ = ["dataset_metadata", "metadata_io", "schema_utils"]
