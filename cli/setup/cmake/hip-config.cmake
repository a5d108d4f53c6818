# find_package(hip): hip::host for code that calls the API, hip::device for C++ that has kernels.
get_filename_component(_ironstone_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
execute_process(COMMAND "${_ironstone_root}/bin/hipcc" --print-include-dir
  OUTPUT_VARIABLE hip_INCLUDE_DIR OUTPUT_STRIP_TRAILING_WHITESPACE
  ERROR_VARIABLE hip_NOT_FOUND_MESSAGE)
if(NOT hip_INCLUDE_DIR)
  set(${CMAKE_FIND_PACKAGE_NAME}_FOUND FALSE)
  return()
endif()

set(HIP_PLATFORM amd)
set(HIP_COMPILER clang)
set(HIP_RUNTIME rocclr)
foreach(_prefix hip HIP)
  set(${_prefix}_INCLUDE_DIR "${hip_INCLUDE_DIR}")
  set(${_prefix}_INCLUDE_DIRS "${hip_INCLUDE_DIR}")
  set(${_prefix}_LIBRARY hip::host hip::device)
  set(${_prefix}_LIBRARIES hip::host hip::device)
  set(${_prefix}_BIN_INSTALL_DIR "${_ironstone_root}/bin")
  set(${_prefix}_LIB_INSTALL_DIR "${_ironstone_root}/lib")
  set(${_prefix}_HIPCC_EXECUTABLE "${_ironstone_root}/bin/hipcc")
  set(${_prefix}_HIPCONFIG_EXECUTABLE "${_ironstone_root}/bin/hipconfig")
endforeach()
if(TARGET hip::host)
  return()
endif()

add_library(hip::amdhip64 SHARED IMPORTED)
set_target_properties(hip::amdhip64 PROPERTIES
  IMPORTED_LOCATION "${_ironstone_root}/lib/libamdhip64.so.6"
  IMPORTED_SONAME libamdhip64.so.6
  INTERFACE_COMPILE_DEFINITIONS __HIP_PLATFORM_AMD__=1
  INTERFACE_INCLUDE_DIRECTORIES "${hip_INCLUDE_DIR}")

add_library(hip::host INTERFACE IMPORTED)
target_link_libraries(hip::host INTERFACE hip::amdhip64)

add_library(hip::device INTERFACE IMPORTED)
target_link_libraries(hip::device INTERFACE hip::host)
target_compile_options(hip::device INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:-xhip>")
foreach(_isa IN LISTS GPU_TARGETS AMDGPU_TARGETS)
  target_compile_options(hip::device INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:--offload-arch=${_isa}>")
endforeach()
