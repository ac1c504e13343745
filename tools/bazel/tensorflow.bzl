"""Offers the headers and the framework library of an installed TensorFlow to Bazel."""

_BUILD = """
cc_library(
    name = "framework",
    srcs = ["libtensorflow_framework.so.2"],
    hdrs = glob(["include/**"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

_FIND = "import importlib.util as u; print(u.find_spec('tensorflow').submodule_search_locations[0])"

def _installed_tensorflow(ctx):
    python = ctx.getenv("PYTHON_BIN_PATH", "python3")
    found = ctx.execute([python, "-c", _FIND])
    if found.return_code:
        fail("%s has no TensorFlow: set PYTHON_BIN_PATH to a Python that does" % python)
    folder = ctx.path(found.stdout.strip())

    if not folder.get_child("include").get_child("absl").exists:
        fail("Bazel needs a TensorFlow that holds Abseil's headers, as PyPI's do: %s has none" % folder)

    # Look again when the environment changes or its TensorFlow is replaced.
    ctx.getenv("VIRTUAL_ENV")
    ctx.watch(folder.get_child("__init__.py"))

    for name in ["include", "libtensorflow_framework.so.2"]:
        ctx.symlink(folder.get_child(name), name)
    ctx.file("BUILD", _BUILD)

installed_tensorflow = repository_rule(
    implementation = _installed_tensorflow,
    doc = "`:framework` is the TensorFlow of $PYTHON_BIN_PATH, or else of python3.",
    local = True,
)
