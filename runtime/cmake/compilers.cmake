# What differs between compilers: `exact_options`, `library_options`, `page_options` and the `math` library.
include(CheckCCompilerFlag)

if(MSVC) # or Clang in its place
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS)
  set(exact_options /fp:precise)
  if(CMAKE_C_COMPILER_ID STREQUAL "MSVC")
    add_compile_options(/utf-8 /experimental:c11atomics)
  else()
    set(library_options /clang:-fno-math-errno /clang:-fno-trapping-math)
  endif()
  return()
endif()

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow)
set(exact_options -ffp-contract=off)
# The first two only let loops with selects and roots vectorize.
set(library_options -fno-math-errno -fno-trapping-math -Wconversion)
set(math m)

# Clang vectorizes floats with NEON or Helium, which flush subnormals on 32-bit Arm.
check_symbol_exists(__arm__ "" BITTRUE_ARM32)
if(BITTRUE_ARM32 AND CMAKE_C_COMPILER_ID MATCHES "Clang")
  list(APPEND exact_options -fno-vectorize -fno-slp-vectorize)
endif()

# Android 15 has devices with 16 KB pages, and NDKs before r28 align to 4 KB.
check_symbol_exists(__ANDROID__ "" BITTRUE_ANDROID)
if(BITTRUE_ANDROID)
  set(page_options LINKER:-z,max-page-size=16384,-z,common-page-size=16384)
  add_link_options(${page_options})
endif()

if(MINGW AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
  add_link_options(-static) # so that no DLL of MinGW's has to go along
  # GCC spills AVX registers with aligned moves, but aligns Windows' stack to only 16 bytes.
  check_c_compiler_flag(-Wa,-muse-unaligned-vector-move BITTRUE_UNALIGNED_MOVES)
  if(NOT BITTRUE_UNALIGNED_MOVES)
    message(FATAL_ERROR "GCC's AVX code crashes on Windows without binutils 2.38 or later. Update it, or use Clang.")
  endif()
  add_compile_options(-Wa,-muse-unaligned-vector-move)
endif()
