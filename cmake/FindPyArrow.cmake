# Finds Arrow's C++ libraries in pyarrow's wheel, beside PyTorch's or in PyArrow_ROOT.
# Defines PyArrow::parquet.

cmake_path(SET beside_torch NORMALIZE ${LibTorch_LIBRARY_DIR}/../../pyarrow)
find_path(PyArrow_DIR include/parquet/arrow/reader.h HINTS ${beside_torch})
if(PyArrow_DIR)
  # The wheel has the libraries only under their versioned names.
  file(GLOB PyArrow_LIBRARIES ${PyArrow_DIR}/libparquet.so.* ${PyArrow_DIR}/libarrow.so.*)
  file(STRINGS ${PyArrow_DIR}/include/arrow/util/config.h version_line REGEX "ARROW_VERSION_STRING")
  string(REGEX MATCH "[0-9.]+" PyArrow_VERSION "${version_line}")
endif()
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(PyArrow
  REQUIRED_VARS PyArrow_DIR PyArrow_LIBRARIES
  VERSION_VAR PyArrow_VERSION
  REASON_FAILURE_MESSAGE "Parquet and Arrow files need `pip install pyarrow`, or PyArrow_ROOT.")

if(PyArrow_FOUND)
  add_library(PyArrow::parquet INTERFACE IMPORTED)
  target_include_directories(PyArrow::parquet INTERFACE ${PyArrow_DIR}/include)
  target_link_libraries(PyArrow::parquet INTERFACE ${PyArrow_LIBRARIES})
endif()
