#ifndef TFCO_CC_KERNELS_REDUCER_OPTIMIZED_GRAPH_H_
#define TFCO_CC_KERNELS_REDUCER_OPTIMIZED_GRAPH_H_

#include <functional>
#include <string>

#include "cc/kernels/groups/columns.h"
#include "tensorflow/core/framework/function.h"
#include "tensorflow/core/graph/graph.h"

namespace tfco {

// A function, and the tensors that are its last arguments.
struct Closure {
  const tf::FunctionDef& function() const { return *library.Find(call.name()); }

  const tf::NameAttrList& call;
  const tf::FunctionLibraryDefinition& library;
  const Tensors& captured;
};

using GraphVisitor = std::function<void(const tf::Graph&)>;

// Shows `visit` the graph that one of TensorFlow's datasets would execute for
// the function, after all of its rewrites. Returns false if that fails, or
// takes a graph on each of several devices. The captured tensors must have the
// types that the function takes.
bool VisitOptimizedGraph(tf::FunctionLibraryRuntime* runtime,
                         const Closure& closure, const GraphVisitor& visit);

// All that the graph depends on, as bytes. The function's own name is left out,
// since each tracing gives another.
std::string OptimizedGraphKey(tf::FunctionLibraryRuntime* runtime,
                              const Closure& closure);

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_REDUCER_OPTIMIZED_GRAPH_H_
