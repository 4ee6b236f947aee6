# A toolchain file for Debian's gcc-arm-linux-gnueabihf (ARMv7). Programs are linked statically.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR arm)
set(CMAKE_C_COMPILER arm-linux-gnueabihf-gcc)
if(NOT BUILD_SHARED_LIBS)
  set(CMAKE_EXE_LINKER_FLAGS_INIT -static)
endif()
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-arm)
