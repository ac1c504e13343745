load(
    "//:cc/flags.bzl",
    "COPTS",
    "CORE_SOURCES",
    "LINKOPTS",
    "PLUGIN_SOURCES",
    "TENSORFLOW_COPTS",
    "TEST_SOURCES",
)

licenses(["notice"])

# The algorithms, free of TensorFlow.
cc_library(
    name = "core",
    srcs = glob(CORE_SOURCES.split(" ")),
    hdrs = glob(["cc/core/**/*.h"]),
    copts = COPTS.split(" "),
    linkstatic = True,
    visibility = ["//visibility:public"],
)

cc_test(
    name = "core_test",
    size = "small",
    srcs = glob(TEST_SOURCES.split(" ") + ["tests/cc/**/*.h"]),
    copts = COPTS.split(" "),
    deps = [":core"],
)

# What the kernels are compiled against. A server that builds TensorFlow from source points
# this at its own.
label_flag(
    name = "tensorflow",
    build_setting_default = "@installed_tensorflow//:framework",
    visibility = ["//visibility:public"],
)

# A program that depends on this has the ops and kernels registered when it starts.
cc_library(
    name = "kernels",
    srcs = glob(PLUGIN_SOURCES.split(" ") + [
        "cc/kernels/**/*.h",
        "cc/ops/*.h",
    ]),
    copts = COPTS.split(" ") + TENSORFLOW_COPTS.split(" "),
    linkstatic = True,
    visibility = ["//visibility:public"],
    deps = [
        ":core",
        ":tensorflow",
    ],
    alwayslink = True,
)

cc_test(
    name = "linked_kernels_test",
    size = "small",
    srcs = ["tests/bazel/linked_kernels_test.cc"],
    copts = COPTS.split(" ") + TENSORFLOW_COPTS.split(" "),
    deps = [
        ":kernels",
        ":tensorflow",
    ],
)

# For tf.load_op_library.
cc_binary(
    name = "libtfco.so",
    additional_linker_inputs = ["cc/exports.lds"],
    linkopts = LINKOPTS.split(" ") + ["-Wl,--version-script=$(location cc/exports.lds)"],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [":kernels"],
)
