set(ops adamw bias cached_attention dropout norm pack quantise rope softmax_slice squared_norm
        sum_chunks sum_rows swiglu)
list(TRANSFORM ops APPEND _cpu.cpp OUTPUT_VARIABLE cpu_sources)
list(TRANSFORM ops APPEND _cuda.cu OUTPUT_VARIABLE cuda_sources)
set(SHARDVOX_KERNEL_OPS ${ops} PARENT_SCOPE)

shardvox_library(kernels
  SOURCES ${cpu_sources} attention_cpu.cpp few_rows_cpu.cpp product_cpu.cpp cpu.cpp
  PRIVATE PkgConfig::libhwy OpenMP::OpenMP_CXX)
target_compile_definitions(shardvox_kernels PUBLIC SHARDVOX_WITH_CUDA=$<BOOL:${SHARDVOX_WITH_CUDA}>)
# Highway includes each source again for every instruction set.
set_target_properties(shardvox_kernels PROPERTIES UNITY_BUILD OFF)
# Unswitching lifts the tests for a buffer's type out of the loops.
target_compile_options(shardvox_kernels PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-funswitch-loops>)
# Machines older than AVX2 take the portable code.
target_compile_definitions(shardvox_kernels PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4)")

if(SHARDVOX_WITH_CUDA)
  target_sources(shardvox_kernels PRIVATE ${cuda_sources})
  target_link_libraries(shardvox_kernels PRIVATE LibTorch::cudart)
  # With SHARDVOX_WERROR, a register spill or a stack frame in any kernel fails the build.
  target_compile_options(shardvox_kernels PRIVATE
    $<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warn-on-spills$<COMMA>--warn-on-local-memory-usage>)
endif()
