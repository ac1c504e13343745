#ifndef TFCO_CC_CORE_TRAINING_SOLVER_H_
#define TFCO_CC_CORE_TRAINING_SOLVER_H_

#include <cstddef>
#include <vector>

namespace tfco {

// Solves A x = b by Householder QR with column pivoting (Golub and Van Loan,
// Matrix Computations, section 5.4), rounding at every step as TensorFlow 2.8.4
// does. Where A is singular, the unknowns past its rank are 0.
//
// 2.8.4 calls Eigen's ColPivHouseholderQR. Equal bits need the same arithmetic,
// so this repeats that class's order of operations and its thresholds. It has
// none of Eigen's code or text. Unlike Eigen, it keeps no factors: it reflects
// b along with A, and stops at the rank.
class Solver {
 public:
  explicit Solver(size_t size);

  // A, column by column. Solve overwrites it, so fill it before each call.
  float* matrix() { return matrix_.data(); }

  void Solve(const float* b, float* x);

 private:
  // The norm of what is left of a column: as updated from step to step, and as
  // last computed in full.
  struct Column {
    float norm;
    float computed_norm;
    size_t origin;
  };
  template <typename Size>
  class Run;

  size_t size_;
  std::vector<float> matrix_;
  std::vector<float> b_;
  std::vector<Column> columns_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_TRAINING_SOLVER_H_
