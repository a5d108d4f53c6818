//! Builds with the real compiler, through the real worker.

mod binaries;
mod builds;
mod caching;
#[expect(dead_code, reason = "only its device is used")]
#[path = "../../../code-object/tests/runtime/mod.rs"]
mod runtime;
mod targets;

use ironstone_code_object::{CodeObject, TargetId};
use ironstone_compiler::{Build, Cache, Input, Language, Options, Stage};

const SCALE: &str = "kernel void scale(global float *x) { x[get_global_id(0)] *= M_PI_F; }";

fn target(name: &str) -> TargetId {
    name.parse().unwrap()
}

fn empty_build(isa: &str, options: &str) -> Build {
    Build::new(target(isa))
        .options(Options::parse(options).unwrap())
        .cache(Cache::disabled())
}

fn opencl(source: &str, options: &str) -> Build {
    empty_build("gfx1030", options).input(Input::source(Language::OpenClC, "test.cl", source))
}

fn executable(build: Build) -> CodeObject {
    match build.run(Stage::Executable) {
        Ok(output) => output.code_object().unwrap(),
        Err(error) => panic!("{error}"),
    }
}

fn kernel_names(build: Build) -> Vec<String> {
    executable(build).kernel_names().map(Into::into).collect()
}
