# What `bittrue embed` needs in the Python package: the planner, and the sources that it writes firmware from.
file(GLOB operators CONFIGURE_DEPENDS src/ops/*.c kernels/portable/*.c)
add_library(bittrue_planner MODULE EXCLUDE_FROM_ALL
            firmware/planner.c kernels/micro/micro.c src/status.c src/view.c ${operators})
target_include_directories(bittrue_planner PRIVATE include src kernels)
target_compile_definitions(bittrue_planner PRIVATE BT_FIRMWARE BT_MICRO BT_UNSPECIALIZED BT_EXPORTS)
target_compile_options(bittrue_planner PRIVATE ${exact_options} "$<$<NOT:$<BOOL:${MSVC}>>:-Os;-Wno-unused>")
target_link_libraries(bittrue_planner PRIVATE ${math})
set_target_properties(bittrue_planner PROPERTIES OUTPUT_NAME planner PREFIX lib)
install(TARGETS bittrue_planner DESTINATION bittrue/backends/firmware COMPONENT python)
install(DIRECTORY firmware include kernels src DESTINATION bittrue/backends/firmware/runtime COMPONENT python
        REGEX "/kernels/(avx|neon|x86|simd128)[^/]*$" EXCLUDE)
