#include "cc/core/training/solver.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cc/core/specialize.h"
#include "cc/core/training/lanes.h"

namespace tfco {
namespace {

constexpr float kEpsilon = std::numeric_limits<float>::epsilon();

float Square(float x) { return x * x; }

}  // namespace

// One call of Solve. Where the size is a Constant, the loops unroll.
template <typename Size>
class Solver::Run {
 public:
  Run(Solver* solver, Size size)
      : size_(size),
        matrix_(solver->matrix_.data()),
        b_(solver->b_.data()),
        columns_(solver->columns_.data()) {}

  [[gnu::flatten]] void Solve(const float* b, float* x) {
    for (size_t i = 0; i < size_; ++i) b_[i] = b[i];
    const size_t rank = Factor();
    Substitute(rank);
    for (size_t i = 0; i < size_; ++i) {
      x[columns_[i].origin] = i < rank ? b_[i] : 0.0f;
    }
  }

 private:
  float* column(size_t j) { return &matrix_[j * size_]; }

  // Makes A upper triangular, applies the same steps to b, and gives the rank.
  size_t Factor() {
    float largest = 0;
    for (size_t j = 0; j < size_; ++j) {
      const float norm = lanes::Norm(column(j), size_);
      columns_[j] = {norm, norm, j};
      largest = std::max(largest, norm);
    }
    const float negligible = Square(largest * kEpsilon) / size_;
    for (size_t k = 0; k < size_; ++k) {
      size_t pivot = k;
      for (size_t j = k + 1; j < size_; ++j) {
        if (columns_[j].norm > columns_[pivot].norm) pivot = j;
      }
      if (Square(columns_[pivot].norm) < negligible * (size_ - k)) return k;
      if (pivot != k) {
        std::swap_ranges(column(k), column(k) + size_, column(pivot));
        std::swap(columns_[k], columns_[pivot]);
      }
      if (k + 1 == size_) break;
      Reflect(k);
      UpdateNorms(k);
    }
    return size_;
  }

  // Clears column k below the diagonal, where it leaves the reflector v.
  void Reflect(size_t k) {
    const size_t below = size_ - k - 1;
    float* const v = column(k) + k + 1;
    const float tail = lanes::SquaredNorm(v, below);
    if (tail <= std::numeric_limits<float>::min()) return;
    const float head = column(k)[k];
    const float norm = std::sqrt(Square(head) + tail);
    const float beta = head >= 0 ? -norm : norm;
    for (size_t i = 0; i < below; ++i) v[i] /= head - beta;
    const float theta = (beta - head) / beta;
    column(k)[k] = beta;

    const auto reflect = [&](float* y, float product) {
      const float t = product + y[0];
      y[0] -= theta * t;
      for (size_t i = 0; i < below; ++i) y[1 + i] -= (theta * v[i]) * t;
    };
    for (size_t j = k + 1; j < size_; ++j) {
      float* const y = column(j) + k;
      reflect(y, lanes::ColumnProduct(v, y + 1, below, j + 1 == size_));
    }
    float* const y = &b_[k];
    reflect(y, lanes::Sum(below, [&](size_t i) { return v[i] * y[1 + i]; }));
  }

  // Takes row k out of the norms. One that has shrunk too far to be trusted is
  // computed afresh, by the rule of LAPACK Working Note 176.
  void UpdateNorms(size_t k) {
    for (size_t j = k + 1; j < size_; ++j) {
      Column& c = columns_[j];
      if (c.norm == 0) continue;
      const float share = std::abs(column(j)[k]) / c.norm;
      const float rest = std::max((1 + share) * (1 - share), 0.0f);
      if (rest * Square(c.norm / c.computed_norm) <= std::sqrt(kEpsilon)) {
        c.norm = c.computed_norm =
            lanes::Norm(column(j) + k + 1, size_ - k - 1);
      } else {
        c.norm *= std::sqrt(rest);
      }
    }
  }

  // Back substitution, in bands of rows. A band reaches the rows above it as
  // one sum.
  void Substitute(size_t rank) {
    constexpr size_t kBandRows = 8;
    for (size_t end = rank, begin; end > 0; end = begin) {
      begin = end - std::min(end, kBandRows);
      for (size_t i = end; i-- > begin;) {
        if (b_[i] == 0) continue;
        b_[i] /= column(i)[i];
        for (size_t p = begin; p < i; ++p) b_[p] -= b_[i] * column(i)[p];
      }
      for (size_t p = 0; p < begin; ++p) {
        float sum = 0;
        for (size_t i = begin; i < end; ++i) sum += column(i)[p] * b_[i];
        b_[p] -= sum;
      }
    }
  }

  const Size size_;
  float* __restrict const matrix_;
  float* __restrict const b_;
  Column* __restrict const columns_;
};

Solver::Solver(size_t size)
    : size_(size), matrix_(size * size), b_(size), columns_(size) {}

void Solver::Solve(const float* b, float* x) {
  WithConstantSize<2, 6>(
      size_, [&](auto size) { Run<decltype(size)>(this, size).Solve(b, x); });
}

}  // namespace tfco
