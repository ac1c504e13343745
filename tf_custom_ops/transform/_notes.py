"""What our folders say about their function, beside what Transform's do."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path

from tf_custom_ops.transform._feature import Feature, Features

_FORMAT = 1
_FILE = "assets.extra/tf_custom_ops.json"


@dataclasses.dataclass
class Notes:
    """Attributes:
    ranges: The least and the greatest id of each output of ids.
    asset_names: The file of each key that `TFTransformOutput` can be asked for.
    """

    inputs: Features
    outputs: Features
    ranges: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    asset_names: dict[str, str] = dataclasses.field(default_factory=dict)

    def write(self, saved_model: Path) -> None:
        (file := saved_model / _FILE).parent.mkdir()
        file.write_text(json.dumps({"format": _FORMAT} | dataclasses.asdict(self)), "ascii")

    @classmethod
    def read(cls, saved_model: Path) -> Notes | None:
        """Returns None for a SavedModel that Transform wrote."""
        if not (file := saved_model / _FILE).exists():
            return None
        fields = json.loads(file.read_bytes())
        if (version := fields.pop("format")) != _FORMAT:
            raise ValueError(
                f"this preprocessing_fn was saved in format {version}, but this version reads "
                f"only {_FORMAT}: upgrade tf-custom-ops"
            )
        for side in "inputs", "outputs":
            fields[side] = {name: Feature(**each) for name, each in fields[side].items()}
        return cls(**fields)
