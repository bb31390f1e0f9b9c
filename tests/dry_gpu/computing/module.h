// The parts of the module that arithmetic.h describes.
#pragma once

#include "tests/dry_gpu/arithmetic.h"

namespace dry_gpu {

void run_kernel(std::string_view name, unsigned blocks, unsigned threads, void** arguments);
void multiply(const Product& product);

/// Gives CPU kernels to the attention operators that only a GPU has.
void add_attention_references();
/// From now on, an operator whose kernels cannot run here is computed by its CPU kernel.
void take_over_operators();

}  // namespace dry_gpu
