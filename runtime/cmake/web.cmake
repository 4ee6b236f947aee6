# web/ in the build folder: the library as a WebAssembly module, its loader and the example page.
# The default stack is 64 KB, and lies where running out of it would go unseen.
add_link_options(LINKER:-z,stack-size=1048576,--stack-first,--strip-debug)

# Not for the programs too: with it, Clang 14 cannot reach errno.
target_compile_options(bittrue_objects PRIVATE -mbulk-memory)

add_executable(bittrue_web $<TARGET_OBJECTS:bittrue_objects>)
target_link_options(bittrue_web PRIVATE -mexec-model=reactor LINKER:--export-dynamic,--export=malloc,--export=free)
set_target_properties(bittrue_web PROPERTIES OUTPUT_NAME bittrue RUNTIME_OUTPUT_DIRECTORY web)
configure_file(web/bittrue.mjs web/bittrue.mjs COPYONLY)
configure_file(web/index.html web/index.html COPYONLY)
