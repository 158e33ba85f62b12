cmake_minimum_required(VERSION 3.24)
project(ridgekit LANGUAGES CXX)

set(RIDGEKIT_ISAS "" CACHE STRING "Instruction sets to build: baseline;avx2;avx512 (default: detect)")
set(RIDGEKIT_SANITIZE "" CACHE STRING "Value for -fsanitize, such as address,undefined or thread")
option(RIDGEKIT_BASELINE "Build for processors without AVX2 even if this one has it" OFF)
option(RIDGEKIT_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

# A conda or system Eigen comes first, then the one in the build requirements. Asking for version
# 3.4 would reject Eigen 5, so the version is checked afterwards.
list(TRANSFORM CMAKE_PREFIX_PATH APPEND "/cmeel.prefix" OUTPUT_VARIABLE wheel_prefixes)
find_package(Eigen3 CONFIG REQUIRED PATHS ${wheel_prefixes} "${Python_SITELIB}/cmeel.prefix")
if(Eigen3_VERSION VERSION_LESS 3.4)
  message(FATAL_ERROR "ridgekit needs Eigen 3.4 or newer; found ${Eigen3_VERSION} in ${Eigen3_DIR}")
endif()

set(flags_baseline "")
set(flags_avx2 -mavx2 -mfma)
set(flags_avx512 -mavx2 -mfma -mavx512f -mavx512dq -mavx512vl)

# Each module takes minutes to compile, so an x86-64 machine with AVX2 leaves out the baseline.
if(NOT RIDGEKIT_ISAS)
  set(RIDGEKIT_ISAS baseline)
  include(CheckCXXSymbolExists)
  check_cxx_symbol_exists(__x86_64__ cstddef TARGET_IS_X86_64)
  if(TARGET_IS_X86_64)
    list(APPEND RIDGEKIT_ISAS avx2)
    if(NOT CMAKE_CROSSCOMPILING)
      include(CheckCXXSourceRuns)
      foreach(feature avx2 fma avx512vl)
        check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"${feature}\"); }" HOST_HAS_${feature})
      endforeach()
    endif()
    if(HOST_HAS_avx512vl)
      list(APPEND RIDGEKIT_ISAS avx512)
    endif()
    if(HOST_HAS_avx2 AND HOST_HAS_fma AND NOT RIDGEKIT_BASELINE)
      list(REMOVE_ITEM RIDGEKIT_ISAS baseline)
    endif()
  endif()
endif()

# Double-double sums need every rounding to happen as written, so kernels ask for FMA explicitly.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 reports its own AVX-512 headers (GCC bug 105593).
  list(APPEND flags_avx512 -Wno-uninitialized -Wno-maybe-uninitialized)
endif()
if(RIDGEKIT_WERROR)
  add_compile_options(-Werror)
endif()
if(RIDGEKIT_SANITIZE)
  add_compile_options(-fsanitize=${RIDGEKIT_SANITIZE} -fno-sanitize-recover=all -O1 -g1 -UNDEBUG)
  add_link_options(-fsanitize=${RIDGEKIT_SANITIZE})
endif()

Python_add_library(_cpu MODULE WITH_SOABI src/cpp/bindings/cpu.cpp)
install(TARGETS _cpu DESTINATION ridgekit)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/cpp/*.cpp)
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
  target_include_directories(${module} PRIVATE src/cpp)
  target_compile_options(${module} PRIVATE ${flags_${isa}})
  target_compile_definitions(${module} PRIVATE
    RIDGEKIT_MODULE=${module} RIDGEKIT_ISA="${isa}" EIGEN_MPL2_ONLY EIGEN_DONT_PARALLELIZE)
  target_precompile_headers(${module} PRIVATE src/cpp/runtime/matrix.hpp)
  target_link_libraries(${module} PRIVATE Eigen3::Eigen Threads::Threads)
  install(TARGETS ${module} DESTINATION ridgekit)
endforeach()

# For bench/own_kernels.py, which builds it on request, with the last of the instruction sets.
if(NOT SKBUILD)
  list(FILTER sources INCLUDE REGEX "/(linalg|runtime)/[^/]*$")
  list(GET RIDGEKIT_ISAS -1 isa)
  add_library(own_kernels MODULE EXCLUDE_FROM_ALL bench/own_kernels.cpp ${sources})
  set_target_properties(own_kernels PROPERTIES UNITY_BUILD_MODE GROUP)
  target_include_directories(own_kernels PRIVATE src/cpp)
  target_compile_options(own_kernels PRIVATE ${flags_${isa}})
  # Eigen gets its best flags.
  set_source_files_properties(bench/own_kernels.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=fast")
  target_link_libraries(own_kernels PRIVATE Eigen3::Eigen Threads::Threads)
endif()
