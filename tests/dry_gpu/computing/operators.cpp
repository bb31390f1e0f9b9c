// LibTorch's CUDA operators. Each runs as it is, with its own checks, outputs and calls to cuBLAS.
// If it launched a kernel that cannot run here, its CPU kernel then fills in the same outputs.
#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "tests/dry_gpu/computing/module.h"
#include "tests/dry_gpu/gpu.h"

namespace dry_gpu {
namespace {

using c10::DispatchKey;
using c10::IValue;
using torch::jit::Stack;

/// The same bytes as a CPU tensor.
at::Tensor on_host(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_cuda()) return tensor;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

IValue on_host(const IValue& value) {
  if (value.isTensor()) return on_host(value.toTensor());
  if (value.isDevice()) return at::Device(at::kCPU);
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& item : value.toListRef()) list.push_back(on_host(item));
  return list;
}

/// An undefined result stands for an output that nothing reads, such as a generator's state.
void fill_output(const c10::OperatorHandle& op, const at::Tensor& output,
                 const at::Tensor& result) {
  if (!output.defined() || !result.defined()) return;
  if (output.sizes() != result.sizes())
    fault(c10::str(op.operator_name(), " gives the shape ", output.sizes(), " on a GPU, and ",
                   result.sizes(), " on the CPU"));
  if (output.data_ptr() != result.data_ptr()) on_host(output).copy_(result);
}

void compute_on_host(const c10::OperatorHandle& op, Stack arguments, std::span<IValue> outputs) {
  const at::AutoDispatchBelowADInplaceOrView no_graph;
  for (IValue& argument : arguments) argument = on_host(argument);
  op.callBoxed(arguments);
  const Stack& results = arguments;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].isTensor()) {
      fill_output(op, outputs[i].toTensor(), results[i].toTensor());
    } else if (outputs[i].isTensorList()) {
      const std::vector<at::Tensor> own = outputs[i].toTensorVector();
      for (std::size_t item = 0; item < own.size(); ++item)
        fill_output(op, own[item], results[i].toTensorList()[item]);
    } else if (op.hasTag(at::Tag::data_dependent_output)) {
      outputs[i] = results[i];
    }
  }
}

class ComputedOperator final : public c10::OperatorKernel {
 public:
  explicit ComputedOperator(const c10::OperatorHandle& op)
      : on_gpu_(op.getComputedKernelForDispatchKey(DispatchKey::CUDA)),
        runs_on_cpu_(op.hasComputedKernelForDispatchKey(DispatchKey::CPU)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) const {
    OpenOperators& open = open_operators();
    const bool caller_will_compute = !open.uncomputed.empty();
    const auto given = torch::jit::last(*stack, op.schema().arguments().size());
    Stack arguments(given.begin(), given.end());
    {
      open.depth += 1;
      const auto close = c10::make_scope_exit([&open] { open.depth -= 1; });
      on_gpu_.callBoxed(op, keys, stack);
    }
    if (caller_will_compute || open.uncomputed.empty()) return;
    if (runs_on_cpu_) {
      open.uncomputed = {};
      const std::span outputs = std::span(*stack).last(op.schema().returns().size());
      compute_on_host(op, std::move(arguments), outputs);
    } else if (open.depth == 0) {  // otherwise it is left to its caller, as cuDNN's operators are
      fault(c10::str("nothing computes ", op.operator_name()));
    }
  }

 private:
  c10::SafeKernelFunction on_gpu_;
  bool runs_on_cpu_;
};

/// LibTorch warns when a kernel replaces another.
class NoWarnings final : public c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

void take_over_operators() {
  NoWarnings quiet;
  const c10::WarningUtils::WarningHandlerGuard guard(&quiet);
  // Never destroyed: other threads may run operators as the process exits.
  auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten") continue;
    const bool may_launch = op->hasKernelForDispatchKey(DispatchKey::CUDA) ||
                            op->hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd);
    if (!may_launch) continue;
    library.impl(c10::toString(name).c_str(),
                 torch::CppFunction::makeFromBoxedFunctor(std::make_unique<ComputedOperator>(*op)));
  }
}

}  // namespace dry_gpu
