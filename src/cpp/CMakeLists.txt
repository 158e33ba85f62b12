Python_add_library(_cpu MODULE WITH_SOABI bindings/cpu.cpp)
install(TARGETS _cpu DESTINATION ridgekit)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "bindings/cpu\\.cpp$")

# Compiling a folder as one unit instantiates Eigen's and pybind11's templates once for all its files.
option(CMAKE_UNITY_BUILD "Compile each folder as one unit; OFF suits incremental builds" ON)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME folder)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
endforeach()

# One module per instruction set: templates compiled with different flags must not share an object.
foreach(isa IN LISTS RIDGEKIT_ISAS)
  if(NOT DEFINED flags_${isa})
    message(FATAL_ERROR "RIDGEKIT_ISAS holds '${isa}'; choose from baseline, avx2 and avx512")
  endif()
  set(module _ridgekit_${isa})
  pybind11_add_module(${module} NO_EXTRAS ${sources})
  set_target_properties(${module} PROPERTIES UNITY_BUILD_MODE GROUP)
  target_include_directories(${module} PRIVATE .)
  target_compile_options(${module} PRIVATE ${flags_${isa}})
  target_compile_definitions(${module} PRIVATE
    RIDGEKIT_MODULE=${module} RIDGEKIT_ISA="${isa}" EIGEN_MPL2_ONLY EIGEN_DONT_PARALLELIZE)
  target_precompile_headers(${module} PRIVATE runtime/matrix.hpp)
  target_link_libraries(${module} PRIVATE Eigen3::Eigen Threads::Threads)
  install(TARGETS ${module} DESTINATION ridgekit)
endforeach()

# For bench/own_kernels.py, which builds it on request, with the last of the instruction sets.
if(NOT SKBUILD)
  list(FILTER sources INCLUDE REGEX "/(linalg|runtime)/[^/]*$")
  list(GET RIDGEKIT_ISAS -1 isa)
  add_library(own_kernels MODULE EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/own_kernels.cpp
    ${sources})
  set_target_properties(own_kernels PROPERTIES UNITY_BUILD_MODE GROUP)
  target_include_directories(own_kernels PRIVATE .)
  target_compile_options(own_kernels PRIVATE ${flags_${isa}})
  # Eigen gets its best flags.
  set_source_files_properties(${PROJECT_SOURCE_DIR}/bench/own_kernels.cpp
    PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=fast")
  target_link_libraries(own_kernels PRIVATE Eigen3::Eigen Threads::Threads)
endif()
