//! With no tool on, the message of a fault says where it was.

use crate::program::{assert_in_order, finish, hip, ironstone, line};

const KERNELS: &str = "debug/kernels.hip";

#[test]
fn a_fault_names_its_line_block_and_thread() {
    for level in ["-O0", "-O3"] {
        let program = hip(KERNELS, "gfx1030", &["-g", level]);
        for (kernel, mark, thread) in [
            ("wild", "wild", "block (2, 0, 0), thread (70, 0, 0)"),
            ("asserts", "assert", "block (1, 0, 0), thread (74, 0, 0)"),
        ] {
            let mut command = ironstone(&["run", "--device", "cpu"]);
            let ([output, error], _) = finish(command.arg(&program).arg(kernel));
            let place = format!("kernels.hip:{}:", line(KERNELS, mark));
            assert_in_order(&error, &["ironstone: ", "\n    at ", &place, thread]);
            assert!(output.matches("before").count() <= 1);
        }
    }
}
