"""Stores what TensorFlow 2.8.4 gives for the cases. Run it with that TensorFlow's Python.

Each case gets `<name>.npz`, and a resumed one also the folder `<name>`: its model_dir halfway.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from estimator_cases import RECORDED, Script, arguments_of_arithmetic


def record(name, seed, folder):
    with tempfile.TemporaryDirectory() as model_dir:
        script = Script(tf.estimator, name, seed, model_dir)
        if script.case.resumed:
            script.train(max_steps=4)
            shutil.rmtree(folder / name, ignore_errors=True)
            (folder / name).mkdir()
            latest = Path(script.model.latest_checkpoint())
            for file in [
                "checkpoint",
                f"{latest.name}.index",
                f"{latest.name}.data-00000-of-00001",
            ]:
                shutil.copy(latest.with_name(file), folder / name)
        script.train()
        np.savez_compressed(folder / name, **script.results())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=RECORDED)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent / "recorded")
    arguments = parser.parse_args()
    if tf.__version__ != "2.8.4":
        parser.error(f"the reference is TensorFlow 2.8.4, not {tf.__version__}")
    arguments.folder.mkdir(exist_ok=True)
    x = arguments_of_arithmetic()
    np.savez(arguments.folder / "arithmetic", Exp=tf.exp(x), Reciprocal=tf.math.reciprocal(x))
    for name in arguments.names:
        record(name, arguments.seed, arguments.folder)


if __name__ == "__main__":
    main()
