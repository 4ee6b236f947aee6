# Keeps GCC's release build small. None of this changes a result, or slows a run.
if(NOT CMAKE_C_COMPILER_ID STREQUAL "GNU" OR NOT CMAKE_C_FLAGS_RELEASE MATCHES -O3)
  return()
endif()

# The code is specialized by hand where that pays, so further copies of it only take room.
target_compile_options(bittrue_objects PRIVATE
                       -fno-ipa-cp-clone -fno-split-paths -fno-split-loops -fno-version-loops-for-strides)

# Nothing unwinds through a library that calls no code of its caller's. With -g, debuggers have their own tables.
if(NOT WIN32)
  target_compile_options(bittrue_objects PRIVATE $<$<CONFIG:Release>:-fno-asynchronous-unwind-tables>)
endif()

function(optimize level)
  list(TRANSFORM ARGN REPLACE "(.+)" "src/\\1.c")
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:${level}>)
endfunction()

# These run while a model loads.
optimize(-Os describe file framing load memory model platform selfcheck status ops/conv ops/conv_method)
# These have no loop that should become vectors.
optimize(-O2 chain frame plans resize taps runner threads view ops/conv_depthwise ops/conv_epilogue ops/dense ops/matmul ops/pool ops/recur
         ops/recur_product ops/reduce ops/select)
