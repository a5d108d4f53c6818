//! Gives each input to every parser of binaries, target IDs and options. `run` beside it starts it.

#![no_main]

#[path = "../../../code-object/tests/runtime/mod.rs"]
mod runtime;

use ironstone_code_object::TargetId;
use ironstone_compiler::{Input, Options, ProgramBinary};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = runtime::exercise(bytes.to_vec());
    let device = "gfx1030".parse().unwrap();
    let _ = Input::compiled(bytes.to_vec(), &device);
    if let Ok(binary) = ProgramBinary::parse(bytes.to_vec(), &device) {
        assert_eq!(ProgramBinary::parse(binary.to_bytes(), &device), Ok(binary));
    }
    if let Ok(text) = str::from_utf8(bytes) {
        let _ = Options::parse(text);
        if let Ok(target) = text.parse::<TargetId>() {
            assert_eq!(target.isa_name().parse(), Ok(target));
        }
    }
});
