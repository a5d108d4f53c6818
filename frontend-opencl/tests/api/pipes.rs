//! Pipes.

use crate::driver::*;

#[test]
fn a_pipe_carries_packets_between_kernels_up_to_its_capacity() {
    on_each_device(|cl| {
        let source = c"
            kernel void k(global uint *x, write_only pipe uint out) {
                uint packet = x[get_global_id(0)];
                x[get_global_id(0)] = write_pipe(out, &packet) == 0;
            }
            kernel void drain(global uint *x, read_only pipe uint in) {
                read_pipe(in, &x[get_global_id(0)]);
            }";
        let fill = cl.kernel(source, c"-cl-std=CL3.0");
        let pipe = create!(clCreatePipe(cl.context, 0, 4, 100, null()));
        assert_eq!(query!(u32, clGetPipeInfo(pipe, CL_PIPE_MAX_PACKETS)), 100);
        set_argument(fill, 1, &pipe);
        let packets: Vec<_> = (1000..1128).collect();
        let taken = cl.apply(fill, &packets);
        let sent = packets.iter().zip(taken).filter(|&(_, taken)| taken == 1);
        let sent: Vec<_> = sent.map(|(&packet, _)| packet).collect();
        assert_eq!(sent.len(), 100);

        let program = query!(usize, clGetKernelInfo(fill, CL_KERNEL_PROGRAM));
        let drain = create!(clCreateKernel(program as _, c"drain".as_ptr()));
        set_argument(drain, 1, &pipe);
        let mut received = cl.apply(drain, &[0; 128]);
        received.sort_unstable();
        assert_eq!(received, [vec![0; 28], sent].concat());

        let buffer = cl.buffer(&[0]);
        for (index, wrong) in [(0, pipe), (1, buffer)] {
            let status = call!(clSetKernelArg(drain, index, 8, pointer(&wrong)));
            assert_eq!(status, CL_INVALID_MEM_OBJECT);
        }
        let copy = enqueue!(clEnqueueCopyBuffer(cl.queue, pipe, buffer, 0, 0, 4));
        assert_eq!(copy, CL_INVALID_MEM_OBJECT);
        let empty = try_create!(clCreatePipe(cl.context, 0, 4, 0, null()));
        assert_eq!(empty, Err(CL_INVALID_PIPE_SIZE));
    });
}
