# What differs between compilers: `exact_options`, `library_options` and the `math` library.
include(CheckCCompilerFlag)

if(MSVC) # or Clang in its place
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS)
  set(exact_options /fp:precise)
  if(CMAKE_C_COMPILER_ID STREQUAL "MSVC")
    add_compile_options(/utf-8 /experimental:c11atomics)
  else()
    set(library_options /clang:-fno-trapping-math)
  endif()
  return()
endif()

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow)
set(exact_options -ffp-contract=off)
# The first two only let loops with selects and roots vectorize.
set(library_options -fno-math-errno -fno-trapping-math -Wconversion)
set(math m)

if(MINGW AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
  add_link_options(-static) # so that no DLL of MinGW's has to go along
  # GCC spills AVX registers with aligned moves, but aligns Windows' stack to only 16 bytes.
  check_c_compiler_flag(-Wa,-muse-unaligned-vector-move BITTRUE_UNALIGNED_MOVES)
  if(NOT BITTRUE_UNALIGNED_MOVES)
    message(FATAL_ERROR "GCC's AVX code crashes on Windows without binutils 2.38 or later. Update it, or use Clang.")
  endif()
  add_compile_options(-Wa,-muse-unaligned-vector-move)
endif()
