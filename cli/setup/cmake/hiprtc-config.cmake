# find_package(hiprtc): hiprtc::hiprtc.
include(CMakeFindDependencyMacro)
find_dependency(hip CONFIG PATHS "${CMAKE_CURRENT_LIST_DIR}/../hip" NO_DEFAULT_PATH)
if(NOT TARGET hiprtc::hiprtc)
  add_library(hiprtc::hiprtc SHARED IMPORTED)
  set_target_properties(hiprtc::hiprtc PROPERTIES
    IMPORTED_LOCATION "${_ironstone_root}/lib/libhiprtc.so.6"
    IMPORTED_SONAME libhiprtc.so.6
    INTERFACE_COMPILE_DEFINITIONS __HIP_PLATFORM_AMD__=1
    INTERFACE_INCLUDE_DIRECTORIES "${hip_INCLUDE_DIR}")
endif()
