# A user's project.
cmake_minimum_required(VERSION 3.16)
project(user C)
find_package(bittrue 0.1 REQUIRED)
find_package(Threads REQUIRED)
add_executable(user ../../examples/threads.c)
target_link_libraries(user PRIVATE bittrue::bittrue Threads::Threads)
