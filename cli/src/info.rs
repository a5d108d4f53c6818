//! `ironstone info`: the devices of every backend, and why a backend has none.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use ironstone::{Backend, DeviceInfo, DeviceKind, Selector};
use ironstone_compiler::toolchain;
use serde::Serialize;

#[derive(clap::Args)]
pub struct Args {
    /// Mark the devices that this selects [default: the best present]
    #[arg(long, env = "IRONSTONE_DEVICE", value_name = "SELECTOR")]
    device: Option<Selector>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    version: &'static str,
    devices: Vec<Device>,
    /// What the `null` backend builds for, in the order of its indices.
    offline_isas: Vec<String>,
    /// The clang program, or the comgr library.
    compiler: Option<String>,
    unavailable: Vec<Unavailable>,
}

#[derive(Serialize)]
struct Device {
    selector: String,
    /// Whether a program would get it.
    selected: bool,
    name: String,
    kind: &'static str,
    driver: String,
    /// The ISA that it presents, the first of `isas`.
    isa: String,
    isas: Vec<String>,
    #[serde(skip)]
    processors: Vec<String>,
    compute_units: u32,
    wave_size: u32,
    max_work_group_size: u32,
    memory_size: u64,
    max_allocation_size: u64,
    shared_memory_size: u32,
    features: Vec<String>,
    differences: Vec<String>,
}

#[derive(Serialize)]
struct Unavailable {
    /// A backend, or `compiler`.
    part: &'static str,
    reason: String,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let report = Report::gather(args.device)?;
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        report.print(&mut out)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Report {
    fn gather(selector: Option<Selector>) -> Result<Self> {
        // A device that was asked for must exist. With none asked for, the report says what is wrong.
        let selected = match selector {
            Some(selector) => selector.open(None)?,
            None => Selector::default().open(None).unwrap_or_default(),
        };
        let is_selected = |info: &DeviceInfo| {
            let mut infos = selected.iter().map(|context| context.info());
            infos.any(|other| {
                (other.uuid, &other.name, &other.driver) == (info.uuid, &info.name, &info.driver)
            })
        };
        let (mut devices, mut offline_isas, mut unavailable) = (Vec::new(), Vec::new(), Vec::new());
        for backend in Backend::all() {
            match backend.devices() {
                Ok(found) if backend == Backend::Null => {
                    offline_isas.extend(found.iter().map(|device| device.info().isa().to_owned()));
                }
                Ok(found) => devices.extend(found.iter().enumerate().map(|(index, device)| {
                    Device::new(
                        format!("{backend}:{index}"),
                        is_selected(device.info()),
                        device.info(),
                    )
                })),
                Err(error) => unavailable.push(Unavailable {
                    part: backend.name(),
                    reason: error.to_string(),
                }),
            }
        }
        let compiler = toolchain::describe().map(|it| it.path).map_err(|error| {
            unavailable.push(Unavailable {
                part: "compiler",
                reason: error.to_string(),
            })
        });
        Ok(Self {
            version: env!("CARGO_PKG_VERSION"),
            devices,
            offline_isas,
            compiler: compiler.ok().map(|path| path.display().to_string()),
            unavailable,
        })
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "Ironstone {}", self.version)?;
        for device in &self.devices {
            device.print(out)?;
        }
        writeln!(out)?;
        if let [first, .., last] = &self.offline_isas[..] {
            writeln!(
                out,
                "{:<10}builds for {} ISAs, {first} to {last}",
                "null",
                self.offline_isas.len()
            )?;
        }
        if let Some(compiler) = &self.compiler {
            writeln!(out, "{:<10}{compiler}", "compiler")?;
        }
        for Unavailable { part, reason } in &self.unavailable {
            writeln!(out, "{part:<10}unavailable: {reason}")?;
        }
        Ok(())
    }
}

impl Device {
    fn new(selector: String, selected: bool, info: &DeviceInfo) -> Self {
        Self {
            selector,
            selected,
            name: info.name.clone(),
            kind: match info.kind {
                DeviceKind::AmdGpu => "amd-gpu",
                DeviceKind::Gpu => "gpu",
                DeviceKind::Cpu => "cpu",
                _ => "other",
            },
            driver: info.driver.clone(),
            isa: info.isa().to_owned(),
            isas: info.isas.clone(),
            processors: info.processors(),
            compute_units: info.compute_units,
            wave_size: info.wave_size,
            max_work_group_size: info.max_work_group_size,
            memory_size: info.memory_size,
            max_allocation_size: info.max_allocation_size,
            shared_memory_size: info.shared_memory_size,
            features: info
                .features
                .iter_names()
                .map(|(name, _)| name.to_lowercase())
                .collect(),
            differences: info.differences.clone(),
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let mark = if self.selected { "  (selected)" } else { "" };
        writeln!(out, "\n{:<10}{}{mark}", self.selector, self.name)?;
        let mut row = |name: &str, value: &str| writeln!(out, "  {name:<15}{value}");
        let gibibytes = |bytes: u64| bytes as f64 / f64::from(1 << 30);
        row("driver", &self.driver)?;
        row("runs", &self.processors.join(" "))?;
        row("compute units", &self.compute_units.to_string())?;
        row(
            "memory",
            &format!(
                "{:.1} GiB, {:.1} GiB at once",
                gibibytes(self.memory_size),
                gibibytes(self.max_allocation_size)
            ),
        )?;
        row(
            "workgroup",
            &format!(
                "{} work-items, {} KiB of shared memory",
                self.max_work_group_size,
                self.shared_memory_size >> 10
            ),
        )?;
        row("features", &self.features.join(" "))?;
        self.differences
            .iter()
            .try_for_each(|difference| row("unlike AMD", difference))
    }
}
