# The sources and flags of every build. Make includes this file and Bazel loads
# it, so it holds nothing but comments and one-line strings.

CORE_SOURCES = "cc/core/*.cc cc/core/*/*.cc"
PLUGIN_SOURCES = "cc/ops/*.cc cc/kernels/*.cc cc/kernels/*/*.cc"
TEST_SOURCES = "tests/cc/*.cc tests/cc/*/*.cc"

# A fused multiply-add rounds once where TensorFlow 2.8.4 rounds twice.
COPTS = "-std=c++17 -O3 -fPIC -ffp-contract=off -fvisibility=hidden -fvisibility-inlines-hidden -Wall -Wextra"

# What TensorFlow's wheels are built with. tools/build_library.py refuses a TensorFlow with others.
TENSORFLOW_COPTS = "-DNDEBUG -D_GLIBCXX_USE_CXX11_ABI=1 -DEIGEN_MAX_ALIGN_BYTES=64"

# A missing symbol fails the link instead of the user's import.
LINKOPTS = "-pthread -Wl,-z,defs"
