// Finds single values in a serialized tf.train.Example. It takes only the plain
// encoding that protobuf writes, and returns false for any other, so that the
// caller can leave those and all errors to TensorFlow's parser.

#ifndef TFCO_CC_CORE_EXAMPLE_READER_H_
#define TFCO_CC_CORE_EXAMPLE_READER_H_

#include <cstdint>
#include <string_view>

namespace tfco {

// Leaves in `example` the entries of its map of features.
[[nodiscard]] bool OpenExample(std::string_view* example);

// Takes the first of `entries`.
[[nodiscard]] bool TakeFeature(std::string_view* entries,
                               std::string_view* name,
                               std::string_view* feature);

// For a feature that has exactly one value, of this type.
[[nodiscard]] bool ReadSingle(std::string_view feature,
                              std::string_view* value);
[[nodiscard]] bool ReadSingle(std::string_view feature, float* value);
[[nodiscard]] bool ReadSingle(std::string_view feature, int64_t* value);

}  // namespace tfco

#endif  // TFCO_CC_CORE_EXAMPLE_READER_H_
