"""Compiles the library and ties the wheel to the TensorFlow it was compiled for."""

import shutil
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build import build
from setuptools.command.build_ext import build_ext

from tools import build_library, installer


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
        library = build_library.build(installer.find_tensorflow())
        package = Path(self.build_lib, "tf_custom_ops")
        package.mkdir(parents=True, exist_ok=True)
        shutil.copy2(library, package)


def is_before(tensorflow: build_library.TensorFlow | None, minor: int) -> bool:
    return tensorflow is not None and int(tensorflow.version_and_flags()[0].split(".")[1]) < minor


def requirements(tensorflow: build_library.TensorFlow | None) -> list[str]:
    """requirements/oldest.txt tests the bounds. Older Keras exports named inputs as a list."""
    # TensorFlow has NumPy 1 until 2.18, and beside that Keras 3.16 fails to save a model.
    keras = "keras>=3.10" + (",<3.16" if is_before(tensorflow, 18) else "")
    companions = [keras, installer.NUMPY]
    readers = ["nanoarrow>=0.7", "narwhals>=2.11"]
    return [*installer.requirements_beside(tensorflow, companions), *readers]


def extras(tensorflow: build_library.TensorFlow | None) -> dict[str, list[str]]:
    # Without saying so, pyarrow 26 needs NumPy 2, and tensorflow-metadata 1.18 needs protobuf 6,
    # which TensorFlow accepts since 2.20.
    arrow = ["pyarrow<26"] if is_before(tensorflow, 18) else []
    metadata = "tensorflow-metadata>=1.17.3" + (",<1.18" if is_before(tensorflow, 20) else "")
    return {
        "beam": ["apache-beam>=2.60", *arrow],
        "estimator": ["tensorflow-estimator==2.8.0"],
        "plot": ["matplotlib>=3.6"],
        "transform": [metadata],
    }


found = None if "sdist" in sys.argv else installer.find_tensorflow()
setup(
    distclass=BinaryDistribution,
    cmdclass={"build": BuildAfresh, "build_ext": BuildLibrary},
    install_requires=requirements(found),
    extras_require=extras(found),
)
