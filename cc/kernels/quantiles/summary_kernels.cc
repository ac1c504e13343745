#include <vector>

#include "cc/core/quantiles/bins.h"
#include "cc/core/quantiles/interpolation.h"
#include "cc/kernels/quantiles/summary_tensors.h"

namespace tfco {
namespace {

template <typename Value>
class BinsKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    int64_t num_bins;
    TF_RETURN_IF_ERROR(ReadScalar(context, "num_bins", &num_bins));
    TF_RETURN_IF_ERROR(CheckRange("num_bins", num_bins, 1, kMaxBins));
    std::vector<double> for_floats;
    std::vector<int64_t> for_integers;
    TF_RETURN_IF_ERROR(ForEachSummary<Value>(context, [&](const auto& rows) {
      const std::vector<BinBoundary> boundaries = BinBoundaries(rows, num_bins);
      for (const BinBoundary& boundary : boundaries) {
        for_floats.push_back(boundary.for_floats);
        for_integers.push_back(boundary.for_integers);
      }
      return boundaries.size();
    }));
    TF_RETURN_IF_ERROR(WriteVector(context, 0, for_floats));
    return WriteVector(context, 1, for_integers);
  }
};

template <typename Value>
class InterpolateKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    int64_t fewest, most;
    TF_RETURN_IF_ERROR(ReadScalar(context, "fewest", &fewest));
    TF_RETURN_IF_ERROR(ReadScalar(context, "most", &most));
    TF_RETURN_IF_ERROR(CheckRange("fewest", fewest, 2, kMaxBins));
    TF_RETURN_IF_ERROR(CheckRange("most", most, fewest, kMaxBins));
    std::vector<double> quantiles;
    TF_RETURN_IF_ERROR(ForEachSummary<Value>(context, [&](const auto& rows) {
      const std::vector<double> more =
          InterpolatedQuantiles(rows, fewest, most);
      quantiles.insert(quantiles.end(), more.begin(), more.end());
      return more.size();
    }));
    return WriteVector(context, 0, quantiles);
  }
};

#define TFCO_REGISTER_FOR(T)                                                  \
  REGISTER_KERNEL_BUILDER(                                                    \
      Name("Tfco>SummaryBins").Device(tf::DEVICE_CPU).TypeConstraint<T>("T"), \
      BinsKernel<T>);                                                         \
  REGISTER_KERNEL_BUILDER(Name("Tfco>SummaryInterpolate")                     \
                              .Device(tf::DEVICE_CPU)                         \
                              .TypeConstraint<T>("T"),                        \
                          InterpolateKernel<T>)
TFCO_REGISTER_FOR(float);
TFCO_REGISTER_FOR(double);
TFCO_REGISTER_FOR(int64_t);

}  // namespace
}  // namespace tfco
