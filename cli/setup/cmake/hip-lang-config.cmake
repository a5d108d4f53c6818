# What CMake loads for enable_language(HIP). The compiler, bin/amdclang++, knows the headers.
get_filename_component(_ironstone_lib "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
if(NOT TARGET hip-lang::device)
  add_library(hip-lang::device SHARED IMPORTED)
  set_target_properties(hip-lang::device PROPERTIES
    IMPORTED_LOCATION "${_ironstone_lib}/libamdhip64.so.6"
    IMPORTED_SONAME libamdhip64.so.6)
endif()
set(_CMAKE_HIP_DEVICE_RUNTIME_TARGET hip-lang::device)
