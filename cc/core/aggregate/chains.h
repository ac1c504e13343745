// Many short, growing sequences in a few large allocations.
//
// A sequence is a chain of blocks, each linked to the one before. Blocks double
// from 32 bytes to 1 KiB, so nothing is ever moved, and a sequence wastes no
// more than about its own size.

#ifndef TFCO_CC_CORE_AGGREGATE_CHAINS_H_
#define TFCO_CC_CORE_AGGREGATE_CHAINS_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "cc/core/buffer.h"
#include "cc/core/huge_pages.h"

namespace tfco {

// Hands out blocks. It must outlive every chain that used it, but a block may
// be given back to another arena. Aligned so that threads share no cache line.
class alignas(64) BlockArena {
 public:
  struct Block {
    Block* previous;  // The elements follow.
  };

  static constexpr size_t kSizes = 6;
  static constexpr size_t Bytes(size_t size_class) { return 32 << size_class; }

  Block* Take(size_t size_class) {
    if (Block* block = free_[size_class]) {
      free_[size_class] = block->previous;
      return block;
    }
    if (room_ < Bytes(size_class)) AddSlab();
    room_ -= Bytes(size_class);
    return new (std::exchange(next_, next_ + Bytes(size_class))) Block;
  }

  void GiveBack(Block* block, size_t size_class) {
    block->previous = std::exchange(free_[size_class], block);
  }

 private:
  void AddSlab() {
    const size_t size = size_t{4096} << std::min<size_t>(2 * slabs_.size(), 12);
    next_ = slabs_.emplace_back(size).data();
    room_ = size;
    AdviseHugePages(next_, size);
  }

  std::vector<Buffer<char>> slabs_;
  char* next_ = nullptr;
  size_t room_ = 0;
  std::array<Block*, kSizes> free_ = {};
};

// Holds fewer than 2^16 numbers.
template <typename T>
class Chain {
 public:
  // The most that are added between two moments at which the chain is `full`.
  static constexpr size_t kMaxBlock =
      BlockArena::Bytes(BlockArena::kSizes - 1) / sizeof(T);

  size_t size() const { return earlier_ + used_; }
  bool full() const { return used_ == capacity_; }

  void Append(T element, BlockArena& arena) {
    if (full()) Extend(arena);
    ContentOf(last_)[used_++] = element;
  }

  template <typename Out>
  void CopyTo(Buffer<Out>* out) const {
    out->resize(size());
    Out* end = out->data() + size();
    const Block* block = last_;
    for (size_t i = blocks_; i-- > 0; block = block->previous) {
      const size_t count = i + 1 == blocks_ ? used_ : Capacity(i);
      std::copy_n(ContentOf(block), count, end -= count);
    }
  }

  void Clear(BlockArena& arena) {
    for (size_t i = blocks_; i-- > 0;) {
      arena.GiveBack(std::exchange(last_, last_->previous), SizeClass(i));
    }
    *this = Chain();
  }

  // Where the next element goes, unless the chain is full.
  const void* end() const { return last_ ? ContentOf(last_) + used_ : nullptr; }

 private:
  using Block = BlockArena::Block;

  static size_t SizeClass(size_t index) {
    return std::min(index, BlockArena::kSizes - 1);
  }
  static size_t Capacity(size_t index) {
    return (BlockArena::Bytes(SizeClass(index)) - sizeof(Block)) / sizeof(T);
  }
  static T* ContentOf(Block* block) { return reinterpret_cast<T*>(block + 1); }
  static const T* ContentOf(const Block* block) {
    return reinterpret_cast<const T*>(block + 1);
  }

  void Extend(BlockArena& arena) {
    Block* const block = arena.Take(SizeClass(blocks_));
    block->previous = std::exchange(last_, block);
    earlier_ += std::exchange(used_, 0);
    capacity_ = Capacity(blocks_++);
  }

  Block* last_ = nullptr;
  uint16_t used_ = 0;  // Of the last block, like the capacity.
  uint16_t capacity_ = 0;
  uint16_t earlier_ = 0;  // The elements in all other blocks.
  uint16_t blocks_ = 0;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_CHAINS_H_
