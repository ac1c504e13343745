#ifndef TFCO_CC_CORE_STATUS_H_
#define TFCO_CC_CORE_STATUS_H_

#include <sstream>
#include <string>
#include <utility>

namespace tfco {

// Success, or what is wrong with the caller's input. That is the only way in
// which the core fails, short of std::bad_alloc, so there is no error code.
class [[nodiscard]] Status {
 public:
  Status() = default;

  // The message is the parts, printed one after another.
  template <typename... Parts>
  [[gnu::cold, gnu::noinline]] static Status Invalid(const Parts&... parts) {
    std::ostringstream message;
    message.exceptions(std::ios::badbit);  // Or it would swallow bad_alloc.
    message.precision(9);
    (message << ... << parts);
    return Status(message.str());
  }

  bool ok() const { return message_.empty(); }
  const std::string& message() const { return message_; }

 private:
  explicit Status(std::string message) : message_(std::move(message)) {}

  std::string message_;
};

#define TFCO_RETURN_IF_ERROR(...)                                        \
  do {                                                                   \
    if (::tfco::Status tfco_status = (__VA_ARGS__); !tfco_status.ok()) { \
      return tfco_status;                                                \
    }                                                                    \
  } while (false)

}  // namespace tfco

#endif  // TFCO_CC_CORE_STATUS_H_
