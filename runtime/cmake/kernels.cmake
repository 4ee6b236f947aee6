# The kernel sets. Only a set's own file gets its flags, so the library still starts on any CPU.
include(CheckCCompilerFlag)
include(CheckSymbolExists)

function(add_kernel_set name)
  string(TOUPPER ${name} upper)
  string(REPLACE ";" " " CMAKE_REQUIRED_FLAGS "${ARGN}")
  check_c_compiler_flag("" BITTRUE_BUILDS_${upper})
  if(NOT BITTRUE_BUILDS_${upper})
    message(WARNING "This compiler lacks ${CMAKE_REQUIRED_FLAGS}, so the ${name} kernels are left out.")
    return()
  endif()
  target_sources(bittrue_objects PRIVATE kernels/${name}/${name}.c)
  target_compile_definitions(bittrue_objects PRIVATE BT_${upper})
  set_source_files_properties(kernels/${name}/${name}.c PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

check_symbol_exists(__x86_64__ "" BITTRUE_X86_64)
check_symbol_exists(__aarch64__ "" BITTRUE_AARCH64)
check_symbol_exists(__ARM_ARCH_ISA_THUMB "" BITTRUE_THUMB)
check_symbol_exists(__ARM_ARCH_ISA_ARM "" BITTRUE_ARM)

# Joining two turns of an outer loop sends the lanes' running sums through memory.
target_compile_options(bittrue_objects PRIVATE $<$<C_COMPILER_ID:GNU>:-fno-loop-unroll-and-jam>)

if(BITTRUE_X86_64)
  # GCC would spell out the scalar end of every vector loop, which is a tenth of the library.
  target_compile_options(bittrue_objects PRIVATE $<$<C_COMPILER_ID:GNU>:--param=max-completely-peel-times=4>)
  add_kernel_set(avx2 -mavx2 -mfma -mbmi)
  if(BITTRUE_SIMDE)
    target_compile_definitions(bittrue_objects PRIVATE BT_SIMDE)
    add_kernel_set(avxvnni -mavx2 -mfma -Wno-psabi -DBT_EMULATED)
    add_kernel_set(avx512vnni -mavx2 -mfma -Wno-psabi -DBT_EMULATED)
  else()
    add_kernel_set(avxvnni -mavx2 -mfma -mbmi -mavxvnni)
    add_kernel_set(avx512vnni -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma -mbmi)
  endif()
elseif(BITTRUE_AARCH64)
  add_kernel_set(neon)
  add_kernel_set(neondot -march=armv8.2-a+dotprod)
  add_kernel_set(neoni8mm -march=armv8.2-a+dotprod+i8mm)
elseif(BITTRUE_THUMB AND NOT BITTRUE_ARM) # a Cortex-M
  add_kernel_set(micro)
endif()
