# An ordinary project: nothing in it names Ironstone.
cmake_minimum_required(VERSION 3.21)
project(saxpy LANGUAGES C)
enable_language(HIP)
enable_testing()

add_executable(saxpy-hip saxpy.hip)
add_test(NAME hip COMMAND saxpy-hip)

find_package(OpenCL REQUIRED)
add_executable(saxpy-opencl saxpy.c)
target_link_libraries(saxpy-opencl PRIVATE OpenCL::OpenCL)
add_test(NAME opencl COMMAND saxpy-opencl)
