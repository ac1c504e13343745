"""Compiles the library and ties the wheel to the TensorFlow it was compiled for."""

import shutil
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build import build
from setuptools.command.build_ext import build_ext

from tools import build_library


class BinaryDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class BuildAfresh(build):
    """setuptools would pack whatever earlier builds left, another TensorFlow's library included."""

    def run(self) -> None:
        shutil.rmtree(Path(self.build_lib, "tf_custom_ops"), ignore_errors=True)
        super().run()


class BuildLibrary(build_ext):
    def run(self) -> None:
        library = build_library.build()
        package = Path(self.build_lib, "tf_custom_ops")
        package.mkdir(parents=True, exist_ok=True)
        shutil.copy2(library, package)


def tensorflow_requirement() -> str:
    """A wheel names the very distribution it was built for, so that pip adds no second one."""
    tensorflow = None if "sdist" in sys.argv else build_library.find_tensorflow()
    return build_library.pin(tensorflow) if tensorflow else build_library.DEFAULT_REQUIREMENT


setup(
    distclass=BinaryDistribution,
    cmdclass={"build": BuildAfresh, "build_ext": BuildLibrary},
    install_requires=[tensorflow_requirement(), "keras>=3.4", "narwhals>=2.10", "numpy"],
)
