find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(shardvox-tests
  kernels/update_test.cpp
  engine/base_test.cpp engine/nn_test.cpp engine/optim_test.cpp engine/placement_test.cpp
  models/data_test.cpp)
target_link_libraries(shardvox-tests PRIVATE shardvox::app GTest::gmock_main)
shardvox_use_torch_header(shardvox-tests)
gtest_discover_tests(shardvox-tests DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES TIMEOUT 120)

# Every rank runs the same tests together.
add_executable(shardvox-rank-tests
  support/rank_main.cpp engine/communicator_test.cpp engine/zero_test.cpp)
target_link_libraries(shardvox-rank-tests PRIVATE shardvox::engine GTest::gtest)
shardvox_use_torch_header(shardvox-rank-tests)
foreach(device cpu cuda)
  foreach(ranks 1 2 3 4)
    add_test(NAME ranks.${device}.${ranks}
      COMMAND ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe --timeout 200 --quiet
              --mca pml ob1 --mca btl self,vader -n ${ranks}
              $<TARGET_FILE:shardvox-rank-tests> ${device})
    set_tests_properties(ranks.${device}.${ranks} PROPERTIES
      TIMEOUT 240 SKIP_REGULAR_EXPRESSION "SKIPPED: too few GPUs")
  endforeach()
endforeach()
