#include "cc/kernels/groups/grouping_iterator.h"

#include <mutex>

#include "tensorflow/core/platform/denormal.h"

namespace tfco {
namespace {

class GroupingIterator : public tf::data::DatasetIterator<GroupingDataset> {
 public:
  using DatasetIterator::DatasetIterator;

  absl::Status Initialize(IteratorContext* context) override {
    return CatchOutOfMemory([&] {
      TF_RETURN_IF_ERROR(dataset()->MakeGrouper(context, &grouper_));
      return OpenSource(context);
    });
  }

 private:
  absl::Status OpenSource(IteratorContext* context) {
    const auto* const source = grouper_->Source(dataset()->input());
    if (source == source_) return absl::OkStatus();
    source_ = source;
    input_.reset();
    if (source == nullptr) return absl::OkStatus();
    return source->MakeIterator(context, this, prefix(), &input_);
  }

  absl::Status GetNextInternal(IteratorContext* context, Tensors* out,
                               bool* end_of_sequence) override {
    tf::CancellationManager* cancellation = context->cancellation_manager();
    // As on TensorFlow's pools, whichever thread this is.
    const tsl::port::ScopedFlushDenormal flush_subnormals;
    out->clear();
    *end_of_sequence = false;
    std::unique_ptr<IteratorContext> source_context;
    while (out->empty() && !*end_of_sequence) {
      if (cancellation != nullptr && cancellation->IsCancelled()) {
        return absl::CancelledError("the pass over the groups was cancelled");
      }
      // Released after each step, so that another thread can save meanwhile.
      const std::lock_guard lock(mutex_);
      *end_of_sequence = progress_ == Progress::kFinished;
      if (*end_of_sequence) break;
      bool threw = true;
      const absl::Status status = CatchOutOfMemory([&] {
        absl::Status step = Step(context, &source_context, out);
        threw = false;
        return step;
      });
      if (status.ok()) continue;
      // Better no groups than wrong ones.
      if (threw || grouper_->Broken()) Finish();
      out->clear();
      return status;
    }
    return absl::OkStatus();
  }

  absl::Status Step(IteratorContext* context,
                    std::unique_ptr<IteratorContext>* source_context,
                    Tensors* out) {
    if (grouper_->Ready()) return grouper_->Next(context, out);
    if (progress_ == Progress::kInputEnded) {
      Finish();
      return absl::OkStatus();
    }
    Tensors element;
    bool ended = input_ == nullptr;
    if (!ended) {
      element.reserve(source_->output_dtypes().size());
      if (!*source_context) *source_context = grouper_->SourceContext(context);
      TF_RETURN_IF_ERROR(input_->GetNext(
          *source_context ? source_context->get() : context, &element, &ended));
    }
    if (!ended) return grouper_->Add(context, std::move(element));
    progress_ = Progress::kInputEnded;
    grouper_->EndInput();
    return absl::OkStatus();
  }

  bool IsReadingInput() const {
    return input_ != nullptr && progress_ != Progress::kFinished;
  }

  void Finish() {
    progress_ = Progress::kFinished;
    grouper_.reset();
  }

  std::shared_ptr<tf::data::model::Node> CreateNode(
      IteratorContext*, tf::data::model::Node::Args args) const override {
    return tf::data::model::MakeUnknownRatioNode(std::move(args));
  }

  absl::Status SaveInternal(tf::data::SerializationContext* context,
                            tf::data::IteratorStateWriter* writer) override {
    // In that mode TensorFlow saves after every element, in quadratic time.
    if (context->symbolic_checkpoint()) {
      return absl::UnimplementedError(absl::StrCat(
          dataset()->type_string(),
          " must store its groups, which a symbolic checkpoint cannot hold: "
          "turn off experimental_symbolic_checkpoint"));
    }
    TF_RETURN_IF_ERROR(context->HandleCheckExternalStateStatus(
        dataset()->CheckOwnExternalState()));
    const std::lock_guard lock(mutex_);
    if (IsReadingInput()) {
      TF_RETURN_IF_ERROR(SaveInput(context, writer, input_));
    }
    return CatchOutOfMemory([&] { return WriteState(writer); });
  }

  absl::Status WriteState(tf::data::IteratorStateWriter* writer) {
    StateWriter state(dataset()->Signature(), progress_);
    if (progress_ != Progress::kFinished) {
      TF_RETURN_IF_ERROR(grouper_->Write(&state));
    }
    return state.Store(prefix(), writer);
  }

  absl::Status RestoreInternal(IteratorContext* context,
                               tf::data::IteratorStateReader* reader) override {
    const std::lock_guard lock(mutex_);
    absl::Status status =
        CatchOutOfMemory([&] { return ReadState(context, reader); });
    if (status.ok() && IsReadingInput()) {
      status = RestoreInput(context, reader, input_);
    }
    if (status.ok()) return status;
    Finish();
    return absl::Status(
        status.code(),
        absl::StrCat(dataset()->type_string(),
                     " cannot restore this checkpoint: ", status.message()));
  }

  absl::Status ReadState(IteratorContext* context,
                         tf::data::IteratorStateReader* reader) {
    StateReader state;
    TF_RETURN_IF_ERROR(
        state.Load(context, prefix(), dataset()->Signature(), reader));
    progress_ = state.progress();
    // Some of TensorFlow's iterators restore an input that has already run.
    TF_RETURN_IF_ERROR(dataset()->MakeGrouper(context, &grouper_));
    if (progress_ != Progress::kFinished) {
      TF_RETURN_IF_ERROR(grouper_->Read(&state));
      TF_RETURN_IF_ERROR(OpenSource(context));
    }
    TF_RETURN_IF_ERROR(state.CheckAllRead());
    if (progress_ == Progress::kInputEnded) grouper_->EndInput();
    return absl::OkStatus();
  }

  std::mutex mutex_;
  const tf::data::DatasetBase* source_ = nullptr;
  std::unique_ptr<IteratorBase> input_;  // Of the source.
  std::unique_ptr<Grouper> grouper_;
  Progress progress_ = Progress::kReading;
};

}  // namespace

std::unique_ptr<tf::data::IteratorBase> MakeGroupingIterator(
    const GroupingDataset* dataset, const std::string& prefix) {
  return std::make_unique<GroupingIterator>(
      GroupingIterator::Params{dataset, prefix});
}

}  // namespace tfco
