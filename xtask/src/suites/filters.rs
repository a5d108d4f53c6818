//! OpenCV's and ffmpeg's OpenCL filters, whose pictures must be within one level of those on PoCL.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;
use ironstone_xtask::process::workspace_root;
use ironstone_xtask::toolchain::Toolchain;

use super::rig::{Case, Finished, Outcome, POCL, Rig, debian_files, python_packages};

const OPENCV_FILTERS: [&str; 12] = [
    "bilateral",
    "box",
    "canny",
    "equalize",
    "erode",
    "gaussian",
    "hsv",
    "median",
    "pyramid",
    "resize",
    "sobel",
    "warp",
];

const FFMPEG_FILTERS: [&str; 9] = [
    "avgblur_opencl=3",
    "boxblur_opencl",
    "convolution_opencl=0 -1 0 -1 5 -1 0 -1 0",
    "dilation_opencl",
    "nlmeans_opencl=r=5",
    "pad_opencl=360:260:20:10",
    "sobel_opencl",
    "transpose_opencl",
    "unsharp_opencl",
];

/// The file, in a command's folder, that it writes its picture's bytes to.
const PICTURE: &str = "picture";

pub fn opencv_cases(_: &Rig) -> Result<Vec<Case>> {
    let packages = python_packages(&["opencv-python-headless==5.1.0.95"])?;
    let script = workspace_root().join("tests/programs/opencl/opencv_filter.py");
    let case = |filter: &'static str| {
        let (packages, script) = (packages.clone(), script.clone());
        beside_pocl(filter, move |rig, device, folder| {
            let mut python = rig.python(device, &packages)?;
            python.arg(&script).args([filter, PICTURE]);
            python.env("OPENCV_OPENCL_DEVICE", "::0");
            python.env("OPENCV_OPENCL_CACHE_DIR", folder);
            // After an error it would quietly do the work on the host.
            python.env("OPENCV_OPENCL_RAISE_ERROR", "1");
            Ok(python)
        })
    };
    Ok(OPENCV_FILTERS.map(case).into())
}

pub fn ffmpeg_cases(_: &Rig) -> Result<Vec<Case>> {
    debian_files("ffmpeg")?;
    // Debian's ffmpeg links older copies of these, which hide the toolchain's lavapipe.
    let libraries = Toolchain::locate()?.prefix().join("lib");
    let newer =
        env::join_paths(["libvulkan.so.1", "libxcb-dri3.so.0"].map(|name| libraries.join(name)))?;
    let case = |filter: &'static str| {
        let name = filter.split('_').next().unwrap_or(filter);
        let newer = newer.clone();
        beside_pocl(name, move |rig, device, _| {
            let mut ffmpeg = rig.command(device, "ffmpeg")?;
            ffmpeg.envs(
                device
                    .starts_with("vulkan")
                    .then_some(("LD_PRELOAD", &newer)),
            );
            ffmpeg.args(["-v", "error", "-init_hw_device", "opencl:0.0"]);
            ffmpeg.args(["-f", "lavfi", "-i", "testsrc2", "-frames:v", "2", "-vf"]);
            ffmpeg.arg(format!(
                "format=yuv420p,hwupload,{filter},hwdownload,format=yuv420p"
            ));
            ffmpeg.args(["-f", "rawvideo", PICTURE]);
            Ok(ffmpeg)
        })
    };
    Ok(FFMPEG_FILTERS.map(case).into())
}

/// `command` takes the device, and the empty folder that it will run in.
fn beside_pocl(
    name: &str,
    command: impl Fn(&Rig, &str, &Path) -> Result<Command> + 'static,
) -> Case {
    Case::new(name, move |rig, device| {
        let mut pictures = Vec::new();
        for device in [device, POCL] {
            let folder = tempfile::tempdir_in(rig.scratch())?;
            let mut command = command(rig, device, folder.path())?;
            // OpenCV's Canny edges depend on this limit, so PoCL gets Ironstone's.
            command.env("POCL_MAX_WORK_GROUP_SIZE", "256");
            let finished = Finished::of(command.current_dir(&folder))?;
            if !finished.success || finished.text.contains("ironstone:") {
                return Ok(Outcome::Fail(format!("on {device}: {}", finished.text)));
            }
            pictures.push(fs::read(folder.path().join(PICTURE))?);
        }
        let (ours, theirs) = (&pictures[0], &pictures[1]);
        let differences = ours.iter().zip(theirs).map(|(a, b)| a.abs_diff(*b));
        Ok(match differences.max() {
            Some(0 | 1) if ours.len() == theirs.len() => Outcome::Pass,
            Some(levels @ 2..) => Outcome::Fail(format!("{levels} levels from PoCL's picture")),
            _ => Outcome::Fail(format!("{} bytes, for {}", ours.len(), theirs.len())),
        })
    })
}
