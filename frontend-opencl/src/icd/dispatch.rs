//! The dispatch table, and the few symbols by which an ICD loader finds it.

use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;

use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::*;

use super::entry::{Create, Query, Refusal, Status, guard, refuse};
use super::traced::traced_if_asked;
use super::{Id, release, retain};
use crate::buffer::{self, Buffer};
use crate::context::{self, Context};
use crate::event::{self, Event};
use crate::image::{
    self,
    sampler::{self, Sampler},
};
use crate::kernel::{self, Kernel};
use crate::program::{self, Program};
use crate::queue::{self, Queue};
use crate::transfer::{self, READ, WRITE};
use crate::{build, device, device_queue, launch, map, pipe, platform, svm};

pub(super) fn table() -> &'static cl_icd_dispatch {
    static TABLE: LazyLock<cl_icd_dispatch> = LazyLock::new(fill);
    &TABLE
}

fn fill() -> cl_icd_dispatch {
    traced_if_asked!(cl_icd_dispatch {
        clGetPlatformIDs: platform::get_ids.status(),
        clGetPlatformInfo: platform::info.query(),
        clUnloadCompiler: (|| Ok(())).status(),
        clUnloadPlatformCompiler: platform::unload_compiler.status(),
        clGetExtensionFunctionAddress: Some(extension_function),
        clGetExtensionFunctionAddressForPlatform: Some(extension_function_for_platform),

        clGetDeviceIDs: device::get_ids.status(),
        clGetDeviceInfo: device::info.query(),
        clRetainDevice: device::validate.status(),
        clReleaseDevice: device::validate.status(),
        clCreateSubDevices: device::partition.status(),
        clGetHostTimer: device::host_timer.status(),
        clGetDeviceAndHostTimer: device::device_and_host_timer.status(),

        clCreateContext: context::create.create(),
        clCreateContextFromType: context::create_from_type.create(),
        clRetainContext: retain::<Context>.status(),
        clReleaseContext: release::<Context>.status(),
        clGetContextInfo: context::info.query(),
        clSetContextDestructorCallback: context::on_destroy.status(),

        clCreateCommandQueue: queue::create.create(),
        clCreateCommandQueueWithProperties: queue::create_with_properties.create(),
        clRetainCommandQueue: retain::<Queue>.status(),
        clReleaseCommandQueue: release::<Queue>.status(),
        clGetCommandQueueInfo: queue::info.query(),
        clSetDefaultDeviceCommandQueue: device_queue::set_default.status(),
        clFlush: queue::flush.status(),
        clFinish: queue::finish.status(),
        clEnqueueMarker: queue::legacy_marker.status(),
        clEnqueueBarrier: queue::legacy_barrier.status(),
        clEnqueueWaitForEvents: queue::legacy_wait.status(),
        clEnqueueMarkerWithWaitList: queue::marker.status(),
        clEnqueueBarrierWithWaitList: queue::barrier.status(),

        clCreateUserEvent: event::create_user.create(),
        clSetUserEventStatus: event::set_user_status.status(),
        clRetainEvent: retain::<Event>.status(),
        clReleaseEvent: release::<Event>.status(),
        clGetEventInfo: event::info.query(),
        clGetEventProfilingInfo: event::profiling_info.query(),
        clWaitForEvents: event::wait.status(),
        clSetEventCallback: event::set_callback.status(),

        clCreateBuffer: buffer::create.create(),
        clCreateBufferWithProperties: buffer::create_with_properties.create(),
        clCreateSubBuffer: buffer::create_sub_buffer.create(),
        clRetainMemObject: retain::<Buffer>.status(),
        clReleaseMemObject: release::<Buffer>.status(),
        clGetMemObjectInfo: buffer::info.query(),
        clSetMemObjectDestructorCallback: buffer::on_destroy.status(),
        clCreatePipe: pipe::create.create(),
        clGetPipeInfo: pipe::info.query(),

        clEnqueueReadBuffer: transfer::linear::<READ>.status(),
        clEnqueueWriteBuffer: transfer::linear::<WRITE>.status(),
        clEnqueueCopyBuffer: transfer::copy.status(),
        clEnqueueReadBufferRect: transfer::rectangle::<READ>.status(),
        clEnqueueWriteBufferRect: transfer::rectangle::<WRITE>.status(),
        clEnqueueCopyBufferRect: transfer::copy_rectangle.status(),
        clEnqueueFillBuffer: transfer::fill.status(),
        clEnqueueMigrateMemObjects: transfer::migrate.status(),
        clEnqueueMapBuffer: map::map.create(),
        clEnqueueUnmapMemObject: map::unmap.status(),

        clCreateImage: image::create::any.create(),
        clCreateImageWithProperties: image::create::with_properties.create(),
        clCreateImage2D: image::create::plane.create(),
        clCreateImage3D: image::create::volume.create(),
        clGetSupportedImageFormats: image::format::list.status(),
        clGetImageInfo: image::info.query(),
        clEnqueueReadImage: image::commands::exchange::<READ>.status(),
        clEnqueueWriteImage: image::commands::exchange::<WRITE>.status(),
        clEnqueueCopyImage: image::commands::copy.status(),
        clEnqueueCopyImageToBuffer: image::commands::copy_to_buffer.status(),
        clEnqueueCopyBufferToImage: image::commands::copy_from_buffer.status(),
        clEnqueueFillImage: image::commands::fill.status(),
        clEnqueueMapImage: image::commands::map.create(),
        clCreateSampler: sampler::create.create(),
        clCreateSamplerWithProperties: sampler::create_with_properties.create(),
        clRetainSampler: retain::<Sampler>.status(),
        clReleaseSampler: release::<Sampler>.status(),
        clGetSamplerInfo: sampler::info.query(),

        clSVMAlloc: Some(svm_allocate),
        clSVMFree: Some(svm_free),
        clEnqueueSVMFree: svm::enqueue_free.status(),
        clEnqueueSVMMemcpy: svm::copy.status(),
        clEnqueueSVMMemFill: svm::fill.status(),
        clEnqueueSVMMap: svm::map.status(),
        clEnqueueSVMUnmap: svm::unmap.status(),
        clEnqueueSVMMigrateMem: svm::migrate.status(),

        clCreateProgramWithSource: program::create_with_source.create(),
        clCreateProgramWithIL: program::create_with_il.create(),
        clCreateProgramWithBinary: program::create_with_binary.create(),
        clCreateProgramWithBuiltInKernels: program::create_with_built_in_kernels.create(),
        clRetainProgram: retain::<Program>.status(),
        clReleaseProgram: release::<Program>.status(),
        clGetProgramInfo: program::info.query(),
        clGetProgramBuildInfo: program::build_info.query(),
        clSetProgramSpecializationConstant: program::specialize.status(),
        clBuildProgram: build::build.status(),
        clCompileProgram: build::compile.status(),
        clLinkProgram: build::link.create(),

        clCreateKernel: kernel::create.create(),
        clCreateKernelsInProgram: kernel::create_all.status(),
        clCloneKernel: kernel::clone.create(),
        clRetainKernel: retain::<Kernel>.status(),
        clReleaseKernel: release::<Kernel>.status(),
        clSetKernelArg: kernel::set_argument.status(),
        clSetKernelArgSVMPointer: kernel::set_svm_argument.status(),
        clSetKernelExecInfo: kernel::set_execution_info.status(),
        clGetKernelInfo: kernel::info.query(),
        clGetKernelArgInfo: kernel::argument_info.query(),
        clGetKernelWorkGroupInfo: kernel::work_group_info.query(),
        clGetKernelSubGroupInfo: kernel::sub_group_info.query(),
        clGetKernelSubGroupInfoKHR: kernel::sub_group_info.query(),
        clEnqueueNDRangeKernel: launch::range.status(),
        clEnqueueTask: launch::task.status(),

        // Optional features that no device reports (appendix H).
        clSetCommandQueueProperty: unsupported(),
        clEnqueueNativeKernel: unsupported(),
        clSetProgramReleaseCallback: unsupported(),

        // Extensions that no device reports. A loader calls whatever is in a slot, so none is empty.
        clCreateFromGLBuffer: unsupported(),
        clCreateFromGLTexture2D: unsupported(),
        clCreateFromGLTexture3D: unsupported(),
        clCreateFromGLRenderbuffer: unsupported(),
        clGetGLObjectInfo: unsupported(),
        clGetGLTextureInfo: unsupported(),
        clEnqueueAcquireGLObjects: unsupported(),
        clEnqueueReleaseGLObjects: unsupported(),
        clGetGLContextInfoKHR: unsupported(),
        clGetDeviceIDsFromD3D10KHR: unsupported(),
        clCreateFromD3D10BufferKHR: unsupported(),
        clCreateFromD3D10Texture2DKHR: unsupported(),
        clCreateFromD3D10Texture3DKHR: unsupported(),
        clEnqueueAcquireD3D10ObjectsKHR: unsupported(),
        clEnqueueReleaseD3D10ObjectsKHR: unsupported(),
        clCreateSubDevicesEXT: unsupported(),
        clRetainDeviceEXT: unsupported(),
        clReleaseDeviceEXT: unsupported(),
        clCreateEventFromGLsyncKHR: unsupported(),
        clCreateFromGLTexture: unsupported(),
        clGetDeviceIDsFromD3D11KHR: unsupported(),
        clCreateFromD3D11BufferKHR: unsupported(),
        clCreateFromD3D11Texture2DKHR: unsupported(),
        clCreateFromD3D11Texture3DKHR: unsupported(),
        clCreateFromDX9MediaSurfaceKHR: unsupported(),
        clEnqueueAcquireD3D11ObjectsKHR: unsupported(),
        clEnqueueReleaseD3D11ObjectsKHR: unsupported(),
        clGetDeviceIDsFromDX9MediaAdapterKHR: unsupported(),
        clEnqueueAcquireDX9MediaSurfacesKHR: unsupported(),
        clEnqueueReleaseDX9MediaSurfacesKHR: unsupported(),
        clCreateFromEGLImageKHR: unsupported(),
        clEnqueueAcquireEGLObjectsKHR: unsupported(),
        clEnqueueReleaseEGLObjectsKHR: unsupported(),
        clCreateEventFromEGLSyncKHR: unsupported(),

        // OpenCL 3.1, past the end of a 3.0 driver's table.
        clGetKernelSuggestedLocalWorkSize: 0,
    })
}

fn unsupported<Entry: Refusal<CL_INVALID_OPERATION>>() -> Option<Entry> {
    refuse::<CL_INVALID_OPERATION, _>()
}

unsafe extern "C" fn svm_allocate(
    context: cl_context,
    flags: cl_svm_mem_flags,
    size: usize,
    alignment: cl_uint,
) -> *mut c_void {
    guard(|| svm::allocate(Id::new(context), flags, size, alignment)).unwrap_or_default()
}

unsafe extern "C" fn svm_free(context: cl_context, pointer: *mut c_void) {
    // This call has no way to report an error.
    let _ = guard(|| svm::free(Id::new(context), pointer));
}

unsafe extern "C" fn extension_function_for_platform(
    id: cl_platform_id,
    name: *const c_char,
) -> *mut c_void {
    if guard(|| Id::<platform::Platform>::new(id).get()).is_err() {
        return std::ptr::null_mut();
    }
    // SAFETY: the application's promise is the same.
    unsafe { extension_function(name) }
}

/// The library's one export: a loader asks it for everything else.
#[unsafe(no_mangle)]
unsafe extern "C" fn clGetExtensionFunctionAddress(name: *const c_char) -> *mut c_void {
    // SAFETY: the loader's promise is the same.
    unsafe { extension_function(name) }
}

/// # Safety
/// `name` is null or a C string.
unsafe extern "C" fn extension_function(name: *const c_char) -> *mut c_void {
    if name.is_null() {
        return std::ptr::null_mut();
    }
    let table = table();
    // SAFETY: the caller's promise.
    let function = match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"clIcdGetPlatformIDsKHR" => table.clGetPlatformIDs.map(|f| f as *mut c_void),
        b"clGetPlatformInfo" => table.clGetPlatformInfo.map(|f| f as *mut c_void),
        b"clCreateCommandQueueWithPropertiesKHR" => table
            .clCreateCommandQueueWithProperties
            .map(|f| f as *mut c_void),
        b"clCreateProgramWithILKHR" => table.clCreateProgramWithIL.map(|f| f as *mut c_void),
        b"clGetKernelSubGroupInfoKHR" => table.clGetKernelSubGroupInfoKHR.map(|f| f as *mut c_void),
        b"clGetKernelSuggestedLocalWorkSizeKHR" => {
            let entry: clGetKernelSuggestedLocalWorkSizeKHR_t = launch::suggest_work_group.status();
            entry.map(|f| f as *mut c_void)
        }
        _ => None,
    };
    function.unwrap_or_default()
}
