// Lists that are copied in constant time, because copies share their elements.
// Changing a list never changes what a copy holds, and a change that throws
// leaves it as it was.
//
// Any thread may read or copy a list while a copy of it is changed. Of a list
// and all its copies, only one may be changed at a time.

#ifndef TFCO_CC_CORE_TREES_SHARED_LIST_H_
#define TFCO_CC_CORE_TREES_SHARED_LIST_H_

#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace tfco {

// Each copy is a prefix of one buffer. The longest appends in place, where no
// other copy looks; any other, or a full buffer, moves to a new one.
template <typename T>
class AppendOnlyList {
 public:
  size_t size() const { return size_; }
  const T* data() const { return data_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  const T& operator[](size_t i) const { return data_[i]; }

  void push_back(T element) {
    if (!buffer_ || buffer_->size() != size_ || buffer_->capacity() == size_) {
      auto larger = std::make_shared<std::vector<T>>();
      larger->reserve(2 * size_ + 1);
      larger->assign(begin(), end());
      buffer_ = std::move(larger);
      data_ = buffer_->data();
    }
    buffer_->push_back(std::move(element));
    ++size_;
  }

 private:
  std::shared_ptr<std::vector<T>> buffer_;  // Readers use `data_` alone.
  const T* data_ = nullptr;
  size_t size_ = 0;
};

// Holds its last element apart, since that is the one that training replaces.
// Elements are handles: copying one must be cheap, and must not throw.
template <typename T>
class SharedList {
 public:
  bool empty() const { return !last_; }
  size_t size() const { return earlier_.size() + !empty(); }
  const T& operator[](size_t i) const {
    return i < earlier_.size() ? earlier_[i] : *last_;
  }

  // Replaces element `i`, or appends if `i` is size(). Appending and replacing
  // the last take amortized constant time; otherwise all elements are copied.
  void Set(size_t i, T element) {
    if (i >= earlier_.size()) {
      if (last_ && i == size()) earlier_.push_back(*last_);
      last_ = std::move(element);
      return;
    }
    AppendOnlyList<T> changed;
    for (const T& old : earlier_) {
      changed.push_back(changed.size() == i ? element : old);
    }
    earlier_ = std::move(changed);
  }

 private:
  AppendOnlyList<T> earlier_;
  std::optional<T> last_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_TREES_SHARED_LIST_H_
