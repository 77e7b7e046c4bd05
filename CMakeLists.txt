cmake_minimum_required(VERSION 3.20)

set(how_to_get_a_compiler [[
On Windows, hatmatrix needs the g++ of MinGW-w64 on the PATH: Visual C++ lacks the vector types that its kernels use. Type this, open a new terminal, and install hatmatrix again:
  winget install BrechtSanders.WinLibs.POSIX.UCRT
]])
if(CMAKE_HOST_WIN32 AND NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  # Left to itself, CMake could take Visual C++ even where there is a compiler that we can use.
  find_program(CMAKE_CXX_COMPILER NAMES g++)
  if(NOT CMAKE_CXX_COMPILER)
    message(FATAL_ERROR "${how_to_get_a_compiler}")
  endif()
endif()

project(hatmatrix LANGUAGES CXX)

set(HATMATRIX_ISA "" CACHE STRING "Build only these of: baseline;avx2;avx512 (default: all)")
set(HATMATRIX_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
option(HATMATRIX_WERROR "Treat compiler warnings as errors" OFF)

if(WIN32 AND NOT (MINGW AND CMAKE_SIZEOF_VOID_P EQUAL 8))
  message(FATAL_ERROR "${CMAKE_CXX_COMPILER} is not a 64-bit MinGW. ${how_to_get_a_compiler}")
elseif(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "hatmatrix needs GCC or Clang: its kernels use their vector types.")
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "hatmatrix needs GCC 12 or later, and ${CMAKE_CXX_COMPILER} is "
                      "${CMAKE_CXX_COMPILER_VERSION}. Name another in the variable CXX.")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

if(CMAKE_CROSSCOMPILING AND Python_INCLUDE_DIR)
  # The target's interpreter does not run here, and its headers are enough.
  find_package(Python 3.11 REQUIRED COMPONENTS Development.Module)
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
endif()
set(PYBIND11_NOPYTHON ON)  # we take only its headers
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

# A Mac may build for the other kind of Mac. For both at once, only the baseline suits.
set(processor ${CMAKE_SYSTEM_PROCESSOR})
if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  set(processor "${CMAKE_OSX_ARCHITECTURES}")
endif()
if(HATMATRIX_ISA)
  set(instruction_sets ${HATMATRIX_ISA})
elseif(NOT processor MATCHES "^(x86_64|AMD64|amd64)$")
  set(instruction_sets baseline)
elseif(APPLE)
  # macOS turns AVX-512 on only at its first use, so the probe would never see it.
  set(instruction_sets baseline avx2)
else()
  set(instruction_sets baseline avx2 avx512)
endif()
set(flags_baseline "")
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND processor MATCHES "aarch64|arm64")
  # On Arm, GCC schedules before it allocates registers, and then spills the largest tiles' sums.
  set(flags_baseline -fno-schedule-insns)
endif()
set(flags_avx2 -march=x86-64-v3)
set(flags_avx512 -march=x86-64-v4 -mprefer-vector-width=512)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS cpp/core/*.cpp)
file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
list(FILTER binding_sources EXCLUDE REGEX "probe\\.cpp$")
set_source_files_properties(cpp/core/rows/precise.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

function(configure_target target)
  target_include_directories(${target} PRIVATE cpp)
  target_include_directories(${target} SYSTEM PRIVATE cpp/third_party/eigen)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  # Without errno, sqrt vectorises; no other part of fast-math is safe here.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -fno-math-errno ${ARGN})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC 12 reports its own AVX-512 intrinsics as reading uninitialised values.
    target_compile_options(${target} PRIVATE -Wno-maybe-uninitialized -Wno-uninitialized)
  else()
    # Unlike GCC, Clang would fuse a * b + c only within one expression.
    target_compile_options(${target} PRIVATE -ffp-contract=fast)
  endif()
  if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # On Windows, GCC moves AVX vectors to the stack as if it had aligned it, and it has not (its
    # bug 54412). The bindings have more sections than a plain object file can hold.
    target_compile_options(${target} PRIVATE -Wa,-muse-unaligned-vector-move -Wa,-mbig-obj)
  endif()
  if(HATMATRIX_WERROR)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  if(HATMATRIX_SANITIZE)
    target_compile_options(${target} PRIVATE
      -fsanitize=${HATMATRIX_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
    target_link_options(${target} PRIVATE -fsanitize=${HATMATRIX_SANITIZE})
  endif()
endfunction()

function(add_extension name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN})
  # Hidden visibility leaves the standard library's templates exported, and the loader could then
  # bind a baseline call to another module's AVX-512 copy. A DLL exports only what is marked.
  if(APPLE)
    target_link_options(${name} PRIVATE "LINKER:-exported_symbol,_PyInit_${name}")
  elseif(WIN32)
    # Python brings none of MinGW's libraries, so the module holds what it needs of them.
    target_link_options(${name} PRIVATE -static)
  else()
    target_link_options(${name} PRIVATE
      "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cpp/bindings/exports.map")
  endif()
  install(TARGETS ${name} LIBRARY DESTINATION hatmatrix/_native)
endfunction()

add_extension(_probe cpp/bindings/probe.cpp)
configure_target(_probe)

# One module for each instruction set. They share no object file: the linker keeps one copy of each
# inline function, and could keep one that the CPU cannot run.
foreach(isa IN LISTS instruction_sets)
  add_library(core_${isa} OBJECT ${core_sources})
  configure_target(core_${isa} ${flags_${isa}})

  set(module _hatmatrix_${isa})
  add_extension(${module} ${binding_sources})
  # The bindings hold no hot loop, so compile them quickly: as one file, lightly optimised.
  configure_target(${module} ${flags_${isa}} -O1)
  set_target_properties(${module} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_definitions(${module} PRIVATE HATMATRIX_MODULE=${module})
  target_link_libraries(${module} PRIVATE core_${isa} pybind11::headers Threads::Threads)
endforeach()
