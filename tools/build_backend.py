"""The backend of setuptools, which asks for TensorFlow only where the user has none."""

from typing import Any

from setuptools.build_meta import *  # noqa: F403

from tools import build_library, installer


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    build_library.check_toolchain()  # Before a download of hundreds of megabytes.
    return installer.build_requirements()


get_requires_for_build_editable = get_requires_for_build_wheel
