//! `cargo xtask demo`: an ordinary HIP program, from source to picture.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ironstone_xtask::dist::Dist;
use ironstone_xtask::process::{self, target_dir, workspace_root};
use ironstone_xtask::toolchain::{Rocm, Toolchain};
use serde::Deserialize;

const SOURCE: &str = "demo/spheres.hip";
const WIDTH: u32 = 960;
const HEIGHT: u32 = 540;

#[derive(clap::Args)]
pub struct Args {
    /// The device to run on, as for `ironstone run` [default: the best present]
    #[arg(long, env = "IRONSTONE_DEVICE", value_name = "SELECTOR")]
    device: Option<String>,
    /// Where to write the picture [default: target/demo/spheres.png]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Use this packaged tree, in place of a fresh release build
    #[arg(long, value_name = "FOLDER")]
    dist: Option<PathBuf>,
}

/// The parts of `ironstone info --json` that the demo reads.
#[derive(Deserialize)]
struct Info {
    devices: Vec<Device>,
}

#[derive(Deserialize)]
struct Device {
    selector: String,
    name: String,
    isa: String,
    selected: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let rocm = Rocm::find();
    let toolchain = rocm.is_none().then(Toolchain::ensure).transpose()?;
    let dist = Dist::at_or_release(args.dist.as_deref())?;
    let device = selected_device(&dist, args.device.as_deref())?;

    let folder = target_dir().join("demo");
    fs::create_dir_all(&folder)?;
    let (source, program) = (workspace_root().join(SOURCE), folder.join("spheres"));
    let installed = rocm.map(|rocm| rocm.hip_compiler(&source, &device.isa, &program));
    let fetched = toolchain.map(|toolchain| toolchain.hip_compiler(&source, &device.isa, &program));
    let mut clang = installed.or(fetched).context("no HIP compiler")?;
    eprintln!(
        "Building {SOURCE} for {} with {}",
        device.isa,
        clang.get_program().display()
    );
    process::run(&mut clang)?;

    eprintln!("Running it on {} ({})", device.selector, device.name);
    let pixels = tempfile::NamedTempFile::new_in(&folder)?;
    let size = [WIDTH, HEIGHT].map(|side| side.to_string());
    process::run(
        dist.run(&device.selector, &program)
            .args(size)
            .arg(pixels.path()),
    )?;

    let picture = args
        .output
        .clone()
        .unwrap_or_else(|| folder.join("spheres.png"));
    write_png(&picture, &fs::read(&pixels)?)
        .with_context(|| format!("cannot write {}", picture.display()))?;
    println!("Wrote {}", picture.display());
    Ok(())
}

fn selected_device(dist: &Dist, selector: Option<&str>) -> Result<Device> {
    let mut command = dist.ironstone();
    command.args(["info", "--json"]);
    command.args(selector.iter().flat_map(|selector| ["--device", selector]));
    let info: Info = serde_json::from_str(&process::output(&mut command)?)?;
    let selected = info.devices.into_iter().find(|device| device.selected);
    selected.context("there is no device to run on; `ironstone info` says why")
}

fn write_png(path: &Path, rgb: &[u8]) -> Result<()> {
    let mut encoder = png::Encoder::new(BufWriter::new(File::create(path)?), WIDTH, HEIGHT);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(rgb)?;
    Ok(writer.finish()?)
}
