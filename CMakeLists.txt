cmake_minimum_required(VERSION 3.26)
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

# A second `pip install` reuses the objects of the first, although it runs in a new environment. For
# that the headers keep one place and their dates, and the targets live in a subdirectory, since
# scikit-build-core empties the top CMakeFiles.
function(keep_headers library folder)
  get_target_property(source ${library} INTERFACE_INCLUDE_DIRECTORIES)
  set(kept ${CMAKE_BINARY_DIR}/include)
  execute_process(
    COMMAND ${CMAKE_COMMAND} -E copy_directory_if_different ${source}/${folder} ${kept}/${folder}
    COMMAND_ERROR_IS_FATAL ANY)
  set_target_properties(${library} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES ${kept})
endfunction()
if(SKBUILD)
  keep_headers(Eigen3::Eigen Eigen)
  keep_headers(pybind11::pybind11_headers pybind11)
endif()
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
add_subdirectory(src/cpp)
