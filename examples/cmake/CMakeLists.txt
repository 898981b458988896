# cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build && ctest --test-dir build
cmake_minimum_required(VERSION 3.24)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES native)
endif()
project(relay LANGUAGES CUDA)

find_package(warprail 0.1 REQUIRED)

add_executable(relay relay.cu)
target_compile_features(relay PRIVATE cuda_std_17)
target_link_libraries(relay PRIVATE warprail::warprail)

enable_testing()
add_test(NAME relay COMMAND warprail::command run -n 2 -- $<TARGET_FILE:relay>)
