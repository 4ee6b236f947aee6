# The files go in a folder of their own, which a .pth file puts on Python's path after site-packages. So the two
# distributions share no file, and `import bittrue` finds the whole one if it is there.
cmake_minimum_required(VERSION 3.16)
project(bittrue_runner LANGUAGES C)
add_subdirectory(../runtime runtime)

set(package bittrue_runner/bittrue)
set(common __init__ errors extents facts files float_modes formats installed limits machine sizes state)
set(engines __init__ base capi feedback locks native quick runner)
list(TRANSFORM common REPLACE ".+" "../src/bittrue/\\0.py")
list(TRANSFORM engines REPLACE ".+" "../src/bittrue/engines/\\0.py")
install(FILES ${common} ../LICENSE DESTINATION ${package} COMPONENT runner)
install(FILES ${engines} DESTINATION ${package}/engines COMPONENT runner)
install(TARGETS bittrue_python DESTINATION ${package}/engines COMPONENT runner)
install(FILES bittrue_runner.pth DESTINATION . COMPONENT runner)
