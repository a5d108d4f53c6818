//! Images and samplers. The conformance suite covers what kernels make of each format and mode.

use std::ffi::c_void;

use crate::driver::*;

const WORDS: cl_image_format = format(CL_R, CL_UNSIGNED_INT32);

const fn format(order: cl_channel_order, ty: cl_channel_type) -> cl_image_format {
    cl_image_format {
        image_channel_order: order,
        image_channel_data_type: ty,
    }
}

fn shape(kind: cl_mem_object_type, [width, height, depth]: [usize; 3]) -> cl_image_desc {
    cl_image_desc {
        image_type: kind,
        image_width: width,
        image_height: height,
        image_depth: depth,
        image_array_size: depth,
        image_row_pitch: 0,
        image_slice_pitch: 0,
        num_mip_levels: 0,
        num_samples: 0,
        buffer: null_mut(),
    }
}

impl Session {
    fn try_image(
        &self,
        flags: cl_mem_flags,
        format: cl_image_format,
        shape: cl_image_desc,
        host: *mut c_void,
    ) -> Result<cl_mem, cl_int> {
        try_create!(clCreateImage(self.context, flags, &format, &shape, host))
    }

    /// An image of words, each of which is its own index.
    fn ramp(&self, kind: cl_mem_object_type, size: [usize; 3]) -> cl_mem {
        let mut words = Vec::from_iter(0..size.iter().product::<usize>() as u32);
        let host = words.as_mut_ptr().cast();
        self.try_image(CL_MEM_COPY_HOST_PTR, WORDS, shape(kind, size), host)
            .unwrap()
    }

    fn texels(&self, image: cl_mem, origin: [usize; 3], size: [usize; 3]) -> Vec<u32> {
        let mut words = vec![0; size.iter().product()];
        let (origin, size, host) = (origin.as_ptr(), size.as_ptr(), words.as_mut_ptr().cast());
        ok!(clEnqueueReadImage(
            self.queue,
            image,
            CL_TRUE,
            origin,
            size,
            0,
            0,
            host,
            0,
            null(),
            null_mut()
        ));
        words
    }
}

#[test]
fn boxes_are_written_copied_and_filled() {
    on_each_device(|cl| {
        let volume = cl.ramp(CL_MEM_OBJECT_IMAGE3D, [4, 3, 2]);
        let lines = cl.ramp(CL_MEM_OBJECT_IMAGE1D_ARRAY, [3, 1, 3]);
        let [corner, inner, square] = [[0, 0, 0], [1, 1, 0], [2, 2, 1]];
        let [corner, inner, square] =
            [&corner, &inner, &square].map(|triple: &[usize; 3]| triple.as_ptr());
        let padded = [70u32, 71, 0, 72, 73, 0];
        ok!(clEnqueueWriteImage(
            cl.queue,
            volume,
            CL_TRUE,
            inner,
            square,
            12,
            0,
            pointer(&padded),
            0,
            null(),
            null_mut()
        ));
        assert_eq!(
            cl.texels(volume, [1, 2, 0], [3, 1, 2]),
            [72, 73, 11, 21, 22, 23]
        );

        // The layers of a one-dimensional array are its rows.
        ok!(clEnqueueFillImage(
            cl.queue,
            lines,
            pointer(&[9u32; 4]),
            corner,
            square,
            0,
            null(),
            null_mut()
        ));
        assert_eq!(
            enqueue!(clEnqueueCopyImage(
                cl.queue, volume, lines, inner, inner, square
            )),
            CL_SUCCESS
        );
        assert_eq!(
            cl.texels(lines, [0; 3], [3, 3, 1]),
            [9, 9, 2, 9, 70, 71, 6, 72, 73]
        );

        let buffer = cl.buffer(&[1, 2, 3, 4, 5]);
        assert_eq!(
            enqueue!(clEnqueueCopyBufferToImage(
                cl.queue, buffer, lines, 0, corner, square
            )),
            CL_SUCCESS
        );
        assert_eq!(
            enqueue!(clEnqueueCopyImageToBuffer(
                cl.queue, lines, buffer, inner, square, 4
            )),
            CL_SUCCESS
        );
        assert_eq!(cl.read(buffer), [1, 4, 71, 72, 73]);

        let overlapping = enqueue!(clEnqueueCopyImage(
            cl.queue, lines, lines, corner, inner, square
        ));
        assert_eq!(overlapping, CL_MEM_COPY_OVERLAP);
        let outside = enqueue!(clEnqueueCopyImage(
            cl.queue, volume, lines, corner, square, square
        ));
        assert_eq!(outside, CL_INVALID_VALUE);
        let too_short = enqueue!(clEnqueueCopyImageToBuffer(
            cl.queue, lines, buffer, inner, square, 8
        ));
        assert_eq!(too_short, CL_INVALID_VALUE);
        let not_an_image = enqueue!(clEnqueueCopyImage(
            cl.queue, buffer, lines, corner, corner, square
        ));
        assert_eq!(not_an_image, CL_INVALID_MEM_OBJECT);
    });
}

/// Whether the application's memory is aligned or not, and whether the device reaches it or not.
#[test]
fn a_map_is_the_applications_own_memory() {
    on_each_device(|cl| {
        for skew in [0, 1] {
            let mut memory = [0u32; 16];
            let host = memory.as_mut_ptr().wrapping_byte_add(skew);
            let word = |index: usize| host.wrapping_add(index);
            // SAFETY: here and below, the words are in `memory`.
            (0..15).for_each(|index| unsafe { word(index).write_unaligned(index as u32) });
            let mut padded = shape(CL_MEM_OBJECT_IMAGE2D, [3, 3, 0]);
            padded.image_row_pitch = 20;
            let image = cl
                .try_image(CL_MEM_USE_HOST_PTR, WORDS, padded, host.cast())
                .unwrap();
            let (origin, size, mut pitch) = ([1usize, 1, 0], [2usize, 2, 1], 0);
            let (origin, size) = (origin.as_ptr(), size.as_ptr());
            ok!(clEnqueueFillImage(
                cl.queue,
                image,
                pointer(&[50u32; 4]),
                origin,
                size,
                0,
                null(),
                null_mut()
            ));
            let flags = CL_MAP_READ | CL_MAP_WRITE;
            let mapped = create!(clEnqueueMapImage(
                cl.queue,
                image,
                CL_TRUE,
                flags,
                origin,
                size,
                &mut pitch,
                null_mut(),
                0,
                null(),
                null_mut()
            ));
            assert_eq!((mapped, pitch), (word(6).cast(), 20));
            // SAFETY: as above.
            unsafe { word(12).write_unaligned(word(11).read_unaligned() + 1) };
            assert_eq!(
                enqueue!(clEnqueueUnmapMemObject(cl.queue, image, mapped)),
                CL_SUCCESS
            );
            assert_eq!(
                cl.texels(image, [0; 3], [3, 3, 1]),
                [0, 1, 2, 5, 50, 50, 10, 50, 51]
            );
            ok!(clReleaseMemObject(image));
        }
    });
}

#[test]
fn kernels_on_each_device_share_an_image_over_a_buffer() {
    on(&["cpu", "vulkan:0"], |cl| {
        let source =
            c"kernel void k(read_only image2d_t in, sampler_t sampler, read_write image2d_t sums) {
            int2 at = (int2)(get_global_id(0), get_global_id(1));
            write_imageui(sums, at, read_imageui(sums, at) + read_imageui(in, sampler, at + 1));
        }";
        let kernel = cl.kernel(source, c"-cl-std=CL3.0");
        let buffer = cl.buffer(&[100; 6]);
        let mut over_buffer = shape(CL_MEM_OBJECT_IMAGE2D, [2, 2, 0]);
        (over_buffer.buffer, over_buffer.image_row_pitch) = (buffer, 12);
        let sampler = create!(clCreateSampler(
            cl.context,
            CL_FALSE,
            CL_ADDRESS_CLAMP,
            CL_FILTER_NEAREST
        ));
        set_argument(kernel, 0, &cl.ramp(CL_MEM_OBJECT_IMAGE2D, [3, 2, 1]));
        set_argument(kernel, 1, &sampler);
        set_argument(
            kernel,
            2,
            &cl.try_image(0, WORDS, over_buffer, null_mut()).unwrap(),
        );
        for &device in &cl.devices {
            let queue = create!(clCreateCommandQueue(cl.context, device, 0));
            assert_eq!(launch(queue, kernel, &[2, 2], None), CL_SUCCESS);
            ok!(clFinish(queue));
        }
        let runs = cl.devices.len() as u32;
        assert_eq!(
            cl.read(buffer),
            [100 + 4 * runs, 100 + 5 * runs, 100, 100, 100, 100]
        );

        let plane = shape(CL_MEM_OBJECT_IMAGE2D, [2, 2, 0]);
        let write_only = cl
            .try_image(CL_MEM_WRITE_ONLY, WORDS, plane, null_mut())
            .unwrap();
        let set = |index, handle: cl_mem| call!(clSetKernelArg(kernel, index, 8, pointer(&handle)));
        assert_eq!(set(0, write_only), CL_INVALID_ARG_VALUE);
        assert_eq!(set(0, buffer), CL_INVALID_MEM_OBJECT);
        assert_eq!(set(1, buffer), CL_INVALID_SAMPLER);
    });
}

#[test]
fn each_fault_of_a_new_image_has_its_code() {
    on(&["cpu:0"], |cl| {
        let plane = shape(CL_MEM_OBJECT_IMAGE2D, [4, 4, 0]);
        let code = |flags, format, shape| cl.try_image(flags, format, shape, null_mut()).err();
        let changed = |change: &dyn Fn(&mut cl_image_desc)| {
            let mut shape = plane;
            change(&mut shape);
            code(0, WORDS, shape)
        };
        assert_eq!(
            code(CL_MEM_COPY_HOST_PTR, WORDS, plane),
            Some(CL_INVALID_HOST_PTR)
        );
        assert_eq!(
            code(0, format(CL_RGB, CL_FLOAT), plane),
            Some(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR)
        );
        assert_eq!(
            code(0, format(CL_RGB, CL_UNORM_SHORT_565), plane),
            Some(CL_IMAGE_FORMAT_NOT_SUPPORTED)
        );
        let srgb = format(CL_sRGBA, CL_UNORM_INT8);
        assert_eq!(
            code(CL_MEM_WRITE_ONLY, srgb, plane),
            Some(CL_IMAGE_FORMAT_NOT_SUPPORTED)
        );
        assert_eq!(code(CL_MEM_READ_ONLY, srgb, plane), None);
        assert_eq!(
            changed(&|shape| shape.image_height = 0),
            Some(CL_INVALID_IMAGE_DESCRIPTOR)
        );
        assert_eq!(
            changed(&|shape| shape.image_row_pitch = 16),
            Some(CL_INVALID_IMAGE_DESCRIPTOR)
        );
        assert_eq!(
            changed(&|shape| shape.num_mip_levels = 2),
            Some(CL_INVALID_IMAGE_DESCRIPTOR)
        );
        assert_eq!(
            changed(&|shape| shape.image_width = usize::MAX),
            Some(CL_INVALID_IMAGE_SIZE)
        );
        assert_eq!(
            changed(&|shape| shape.buffer = cl.buffer(&[0; 15])),
            Some(CL_INVALID_IMAGE_SIZE)
        );
    });
}

#[test]
fn an_image_without_slices_takes_no_slice_pitch() {
    on(&["cpu:0"], |cl| {
        let (mut words, origin, size) = ([0u32; 16], [0; 3], [4, 1, 1]);
        let (origin, size, host) = (origin.as_ptr(), size.as_ptr(), words.as_mut_ptr().cast());
        for (kind, expected) in [
            (CL_MEM_OBJECT_IMAGE1D, CL_INVALID_VALUE),
            (CL_MEM_OBJECT_IMAGE2D, CL_INVALID_VALUE),
            (CL_MEM_OBJECT_IMAGE3D, CL_SUCCESS),
        ] {
            let (queue, image) = (cl.queue, cl.ramp(kind, [4, 2, 2]));
            let read = enqueue!(clEnqueueReadImage(
                queue, image, 1, origin, size, 0, 32, host
            ));
            let write = enqueue!(clEnqueueWriteImage(
                queue, image, 1, origin, size, 0, 32, host
            ));
            assert_eq!([read, write], [expected; 2]);
            let mut pitched = shape(kind, [4, 2, 2]);
            pitched.image_slice_pitch = 32;
            let created = cl.try_image(0, WORDS, pitched, null_mut());
            assert_eq!(created, Err(CL_INVALID_IMAGE_DESCRIPTOR));
        }
    });
}

#[test]
fn an_image_argument_has_the_declared_type() {
    on(&["cpu:0"], |cl| {
        let kernel = cl.kernel(c"kernel void k(read_only image2d_array_t image) {}", c"");
        // Even a range with no work-items needs its arguments.
        assert_eq!(launch(cl.queue, kernel, &[0], None), CL_INVALID_KERNEL_ARGS);
        for (kind, expected) in [
            (CL_MEM_OBJECT_IMAGE2D, CL_INVALID_MEM_OBJECT),
            (CL_MEM_OBJECT_IMAGE3D, CL_INVALID_MEM_OBJECT),
            (CL_MEM_OBJECT_IMAGE2D_ARRAY, CL_SUCCESS),
        ] {
            let image = cl.ramp(kind, [4, 2, 2]);
            assert_eq!(
                call!(clSetKernelArg(kernel, 0, 8, pointer(&image))),
                expected
            );
        }
    });
}
