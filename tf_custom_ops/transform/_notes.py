"""What our folders say about their function, beside what Transform's do."""

from __future__ import annotations

import dataclasses
import json
import zlib
from collections.abc import Iterable
from pathlib import Path

from tf_custom_ops._base import Untyped, files
from tf_custom_ops.transform._feature import Feature, Features

_FORMAT = 2
_FILE = "assets.extra/tf_custom_ops.json"
ASSETS = "assets"


@dataclasses.dataclass
class Notes:
    """Attributes:
    ranges: The least and the greatest id of each output of ids.
    asset_names: The file of each key that `TFTransformOutput` can be asked for.
    checksums: The size and the CRC-32 of each asset. Format 1 has none.
    """

    inputs: Features
    outputs: Features
    ranges: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    asset_names: dict[str, str] = dataclasses.field(default_factory=dict)
    checksums: dict[str, list[int]] = dataclasses.field(default_factory=dict)

    def write(self, saved_model: Path) -> None:
        """Records the assets that the SavedModel has."""
        assets = sorted((saved_model / ASSETS).glob("*"))
        checksums = {each.name: _checksum(each.read_bytes()) for each in assets}
        fields = {"format": _FORMAT} | dataclasses.asdict(self) | {"checksums": checksums}
        (file := saved_model / _FILE).parent.mkdir()
        files.write_in_place(file, json.dumps(fields).encode())

    @classmethod
    def read(cls, saved_model: str) -> Notes | None:
        """Returns None for a SavedModel that Transform wrote."""
        if not files.exists(file := files.join(saved_model, _FILE)):
            return None
        fields = read_json(file)
        if isinstance(version := fields.pop("format", None), int) and version > _FORMAT:
            raise ValueError(
                f"{file} has format {version}, but this version reads only up to {_FORMAT}: "
                "upgrade tf-custom-ops"
            )
        expected = {each.name for each in dataclasses.fields(cls)}
        if version == 1:
            fields["checksums"] = {}
        if version not in (1, _FORMAT) or fields.keys() != expected:
            raise _damaged(file, "it does not have the fields of its format")
        if not all(isinstance(each, dict) for each in fields.values()):
            raise _damaged(file, "a field is not a JSON object")
        try:
            for side in "inputs", "outputs":
                fields[side] = {name: Feature(**each) for name, each in fields[side].items()}
        except (TypeError, ValueError) as error:
            raise _damaged(file, str(error)) from None
        return cls(**fields)

    def verify(self, saved_model: str, assets: Iterable[str] | None = None) -> None:
        """Raises ValueError unless these assets, by default all, are as they were written."""
        for name in self.checksums if assets is None else filter(self.checksums.get, assets):
            if not files.exists(file := files.join(saved_model, ASSETS, name)):
                raise _damaged(file, "it is missing")
            if (found := _checksum(files.read(file))) != self.checksums[name]:
                raise _damaged(file, f"its {found[0]:,} bytes are not those that were written")


def read_json(file: str) -> dict[str, Untyped]:
    """Returns the JSON object in a file."""
    try:
        fields = json.loads(files.read(file))
    except (ValueError, RecursionError) as error:
        raise _damaged(file, f"it is not JSON ({error})") from None
    if not isinstance(fields, dict):
        raise _damaged(file, "it holds no JSON object")
    return fields


def _checksum(content: bytes) -> list[int]:
    return [len(content), zlib.crc32(content)]


def _damaged(file: str, fault: str) -> ValueError:
    return ValueError(f"{file} is damaged: {fault}. Copy or write the folder again")
