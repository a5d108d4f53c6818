//! Reads the GPUs of KFD's topology, which under `ironstone run` are the selected devices.
//!
//! Programs ask the management libraries so as not to start a runtime, as before a `fork`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";

pub static GPUS: LazyLock<Vec<Gpu>> = LazyLock::new(|| (1..).map_while(Gpu::read).collect());

pub struct Gpu {
    pub node: u32,
    pub name: String,
    pub memory_size: u64,
    pub properties: Properties,
    links: Vec<Properties>,
}

pub struct Properties(BTreeMap<String, u64>);

impl Properties {
    fn read(folder: &Path) -> Option<Self> {
        let text = fs::read_to_string(folder.join("properties")).ok()?;
        let pairs = text.lines().filter_map(|line| {
            let (name, value) = line.split_once(' ')?;
            Some((name.to_owned(), value.parse().ok()?))
        });
        Some(Self(pairs.collect()))
    }

    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }
}

impl Gpu {
    fn read(node: u32) -> Option<Self> {
        let folder = PathBuf::from(format!("{NODES}/{node}"));
        let link = |index| Properties::read(&folder.join(format!("io_links/{index}")));
        let name = fs::read_to_string(folder.join("name")).ok()?;
        Some(Self {
            node,
            name: name.trim_end().into(),
            memory_size: Properties::read(&folder.join("mem_banks/0"))?.get("size_in_bytes"),
            properties: Properties::read(&folder)?,
            links: (0..).map_while(link).collect(),
        })
    }

    pub fn link_to(&self, peer: &Gpu) -> Option<&Properties> {
        (self.links.iter()).find(|link| link.get("node_to") == u64::from(peer.node))
    }

    /// Its PCI domain, above its bus, device and function.
    pub fn pci_id(&self) -> u64 {
        self.properties.get("domain") << 32 | self.properties.get("location_id")
    }

    /// The digits of its ISA's name, such as `0x1100`.
    pub fn isa_digits(&self) -> u64 {
        let version = self.properties.get("gfx_target_version");
        let (major, minor, stepping) = (version / 10_000, version / 100 % 100, version % 100);
        (major / 10) << 12 | (major % 10) << 8 | minor << 4 | stepping
    }

    /// What `hipMemGetInfo` would not count as free. This does start the runtime.
    pub fn memory_used(&self) -> Option<u64> {
        let context = ironstone::contexts().ok()?.get(self.node as usize - 1)?;
        Some(self.memory_size.saturating_sub(context.available_memory()))
    }
}
