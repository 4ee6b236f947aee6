# The files go in a folder of their own, which a .pth file puts on Python's path after site-packages. So the two
# distributions share no file, and `import bittrue` finds the whole one if it is there.
cmake_minimum_required(VERSION 3.16)
project(bittrue_runner LANGUAGES C)
add_subdirectory(../runtime runtime)

set(package bittrue_runner/bittrue)
set(source ../src/bittrue)
set(core __init__ dims errors extents facts files float_modes formats hub installed limits machine options pytorch state stated)
set(native __init__ capi)
set(engines __init__ base feedback locks native quick runner)
foreach(folder core native engines)
  list(TRANSFORM ${folder} REPLACE ".+" "${source}/${folder}/\\0.py")
  install(FILES ${${folder}} DESTINATION ${package}/${folder} COMPONENT runner)
endforeach()
install(FILES ${source}/__init__.py ${source}/__init__.pyi ../LICENSE DESTINATION ${package} COMPONENT runner)
install(TARGETS bittrue_python DESTINATION ${package}/native COMPONENT runner)
install(FILES bittrue_runner.pth DESTINATION . COMPONENT runner)
