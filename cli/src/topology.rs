//! `ironstone topology`: the selected devices, as the files of AMD's kernel driver (KFD) describe GPUs.
//!
//! The loader module runs it when a program first looks for them, and leads the program there.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use anyhow::{Context as _, Result};
use ironstone_code_object::{DEFAULT_ISA, TargetId};
use ironstone_compiler::{Cache, ensure_private};
use ironstone_core::{Context, DeviceInfo};

const TOPOLOGY: &str = "sys/devices/virtual/kfd/kfd/topology";

/// Each link, and its target.
const LINKS: [(&str, &str); 2] = [
    ("dev/kfd", "/dev/null"),
    ("sys/class/kfd/kfd", "../../devices/virtual/kfd/kfd"),
];

/// Programs take only this vendor's nodes for GPUs that run their code.
const AMD_VENDOR_ID: u64 = 0x1002;
/// KFD counts RDNA's compute units. HIP counts pairs of them, and so does Ironstone.
const UNITS_PER_PAIR: u64 = 2;
const SIMDS_PER_UNIT: u64 = 2;

const HEAP_SYSTEM: u64 = 0;
const HEAP_DEVICE: u64 = 1;
const LINK_PCIE: u64 = 2;
const LINK_XGMI: u64 = 11;

/// Each file's path and text.
#[derive(Debug, Default)]
struct Files(Vec<(String, String)>);

pub fn run() -> Result<ExitCode> {
    let files = Files::describing(ironstone::contexts()?)?;
    let cache = Cache::global().folder().map(|it| it.join("topologies"));
    // SAFETY: `geteuid` has no preconditions.
    let temporary = format!("ironstone-topologies-{}", unsafe { libc::geteuid() });
    let temporary = ironstone_compiler::toolchain::temporary_folder().join(temporary);
    let folder = match cache.and_then(|cache| files.write_below(&cache).ok()) {
        Some(folder) => folder,
        None => files
            .write_below(&temporary)
            .with_context(|| format!("cannot describe the devices in {}", temporary.display()))?,
    };
    let line = [folder.as_os_str().as_encoded_bytes(), b"\n"].concat();
    io::stdout().write_all(&line)?;
    Ok(ExitCode::SUCCESS)
}

impl Files {
    /// Node 0 is the host, and each device is one more.
    fn describing(contexts: &[Arc<Context>]) -> Result<Self> {
        let mut files = Self::default();
        files.add_line("sys/module/amdgpu/initstate".into(), "live");
        files.add_line(format!("{TOPOLOGY}/generation_id"), "1");
        let platform = ["platform_oem", "platform_id", "platform_rev"].map(|name| (name, 0));
        files.add_properties(format!("{TOPOLOGY}/system_properties"), &platform);

        let cores = thread::available_parallelism()?.get() as u64;
        // SAFETY: `sysconf` takes any name.
        let sizes = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|n| unsafe { libc::sysconf(n) });
        let memory = (HEAP_SYSTEM, (sizes[0] * sizes[1]) as u64);
        let links = Vec::from_iter((1..=contexts.len()).map(|node| (node, LINK_PCIE)));
        let host = [
            ("cpu_cores_count", cores),
            ("simd_count", 0),
            ("gfx_target_version", 0),
            ("vendor_id", 0),
            ("device_id", 0),
            ("location_id", 0),
            ("domain", 0),
        ];
        files.add_node(0, "", &host, memory, &links);

        for (index, context) in contexts.iter().enumerate() {
            let peers = (1..).zip(contexts).filter(|(node, _)| *node != index + 1);
            let peers = peers.filter_map(|(node, peer)| {
                let link = context.link_to(peer)?;
                Some((node, if link.is_fabric { LINK_XGMI } else { LINK_PCIE }))
            });
            let links = Vec::from_iter([(0, LINK_PCIE)].into_iter().chain(peers));
            let info = context.info();
            let (properties, memory) = (properties(info, index)?, (HEAP_DEVICE, info.memory_size));
            files.add_node(index + 1, &info.name, &properties, memory, &links);
        }
        Ok(files)
    }

    fn add_node(
        &mut self,
        node: usize,
        name: &str,
        properties: &[(&str, u64)],
        (heap_type, size): (u64, u64),
        links: &[(usize, u64)],
    ) {
        let place = |file: &str| format!("{TOPOLOGY}/nodes/{node}/{file}");
        self.add_line(place("name"), name);
        // Any number serves that is 0 only for the host.
        self.add_line(place("gpu_id"), &node.to_string());
        let counts = [
            ("mem_banks_count", 1),
            ("caches_count", 0),
            ("io_links_count", links.len() as u64),
            ("p2p_links_count", 0),
        ];
        self.add_properties(place("properties"), &[properties, &counts].concat());
        let bank = [("heap_type", heap_type), ("size_in_bytes", size)];
        self.add_properties(place("mem_banks/0/properties"), &bank);
        for (index, &(to, kind)) in links.iter().enumerate() {
            let link = [
                ("type", kind),
                ("node_from", node as u64),
                ("node_to", to as u64),
                ("weight", if node == 0 || to == 0 { 20 } else { 40 }),
            ];
            self.add_properties(place(&format!("io_links/{index}/properties")), &link);
        }
    }

    fn add_line(&mut self, path: String, line: &str) {
        self.0.push((path, format!("{line}\n")));
    }

    fn add_properties(&mut self, path: String, properties: &[(&str, u64)]) {
        let line = |(name, value): &(&str, u64)| format!("{name} {value}\n");
        self.0.push((path, properties.iter().map(line).collect()));
    }

    /// Gives a folder in `parent` that holds the files. It is named for them, and appears whole.
    fn write_below(&self, parent: &Path) -> io::Result<PathBuf> {
        let mut folders = DirBuilder::new();
        folders.recursive(true).mode(0o700).create(parent)?;
        ensure_private(&fs::symlink_metadata(parent)?)?;
        let name = blake3::hash(format!("{self:?}").as_bytes()).to_hex();
        let folder = parent.canonicalize()?.join(&name[..16]);
        let is_whole = || self.0.iter().all(|(path, _)| folder.join(path).exists());
        if is_whole() {
            return Ok(folder);
        }
        let partial = tempfile::tempdir_in(parent)?;
        let place = |path: &str| {
            let place = partial.path().join(path);
            place.parent().map(fs::create_dir_all).transpose()?;
            io::Result::Ok(place)
        };
        for (path, text) in &self.0 {
            let mut options = OpenOptions::new();
            let read_only = options.write(true).create_new(true).mode(0o444);
            read_only.open(place(path)?)?.write_all(text.as_bytes())?;
        }
        for (path, target) in LINKS {
            symlink(target, place(path)?)?;
        }
        // Another process may be first. What a cleaner of old files has left is replaced.
        if fs::rename(&partial, &folder).is_err() && !is_whole() {
            fs::remove_dir_all(&folder)?;
            fs::rename(&partial, &folder)?;
        }
        Ok(folder)
    }
}

/// Only what is fixed: with a clock rate among them, every reading would need a new folder.
fn properties(info: &DeviceInfo, index: usize) -> Result<Vec<(&'static str, u64)>> {
    let isa = info.isas.iter().find(|isa| *isa == DEFAULT_ISA);
    let target: TargetId = isa.map_or(info.isa(), String::as_str).parse()?;
    let (major, minor, stepping) = target.processor().version();
    let pci = info.pci_address(index);
    let location = u64::from(pci.bus) << 8 | u64::from(pci.device) << 3 | u64::from(pci.function);
    let units = u64::from(info.compute_units) * UNITS_PER_PAIR;
    let waves = u64::from(info.max_waves_per_compute_unit) / (UNITS_PER_PAIR * SIMDS_PER_UNIT);
    // ROCr's UUIDs are this number in hexadecimal.
    let digits = str::from_utf8(&info.uuid).ok();
    let unique_id = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    let version = major * 10_000 + minor * 100 + stepping;
    Ok(vec![
        ("cpu_cores_count", 0),
        ("simd_count", units * SIMDS_PER_UNIT),
        ("max_waves_per_simd", waves),
        ("lds_size_in_kb", u64::from(info.shared_memory_size >> 10)),
        ("wave_front_size", info.wave_size.into()),
        ("array_count", 1),
        ("simd_arrays_per_engine", 1),
        ("cu_per_simd_array", units),
        ("simd_per_cu", SIMDS_PER_UNIT),
        ("gfx_target_version", version.into()),
        ("vendor_id", AMD_VENDOR_ID),
        ("device_id", 0),
        ("location_id", location),
        ("domain", pci.domain.into()),
        ("hive_id", 0),
        ("unique_id", unique_id.unwrap_or(0)),
        ("num_xcc", 1),
    ])
}
