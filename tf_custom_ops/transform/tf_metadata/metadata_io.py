from tf_custom_ops.transform._metadata import read_metadata, write_metadata

__all__ = ["read_metadata", "write_metadata"]
