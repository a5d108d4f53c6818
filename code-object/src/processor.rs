//! The AMD GPU processors that LLVM names.

use std::fmt;

/// One AMD GPU processor, such as `gfx1030`, or a generic one, such as `gfx10-3-generic`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Processor(u8);

struct Row {
    name: &'static str,
    /// The `EF_AMDGPU_MACH` field of the ELF header.
    machine: u8,
    /// Major, minor and stepping, as the hexadecimal digits `MMms`.
    version: u16,
    features: u8,
    /// The generic processor whose code this one also runs.
    generic: &'static str,
}

const XNACK: u8 = 1;
const SRAMECC: u8 = 2;
const BOTH: u8 = XNACK | SRAMECC;

const fn row(
    name: &'static str,
    machine: u8,
    version: u16,
    features: u8,
    generic: &'static str,
) -> Row {
    Row {
        name,
        machine,
        version,
        features,
        generic,
    }
}

const TABLE: &[Row] = &[
    row("gfx600", 0x20, 0x600, 0, ""),
    row("gfx601", 0x21, 0x601, 0, ""),
    row("gfx602", 0x3a, 0x602, 0, ""),
    row("gfx700", 0x22, 0x700, 0, ""),
    row("gfx701", 0x23, 0x701, 0, ""),
    row("gfx702", 0x24, 0x702, 0, ""),
    row("gfx703", 0x25, 0x703, 0, ""),
    row("gfx704", 0x26, 0x704, 0, ""),
    row("gfx705", 0x3b, 0x705, 0, ""),
    row("gfx801", 0x28, 0x801, XNACK, ""),
    row("gfx802", 0x29, 0x802, 0, ""),
    row("gfx803", 0x2a, 0x803, 0, ""),
    row("gfx805", 0x3c, 0x805, 0, ""),
    row("gfx810", 0x2b, 0x810, XNACK, ""),
    row("gfx900", 0x2c, 0x900, XNACK, "gfx9-generic"),
    row("gfx902", 0x2d, 0x902, XNACK, "gfx9-generic"),
    row("gfx904", 0x2e, 0x904, XNACK, "gfx9-generic"),
    row("gfx906", 0x2f, 0x906, BOTH, "gfx9-generic"),
    row("gfx908", 0x30, 0x908, BOTH, ""),
    row("gfx909", 0x31, 0x909, XNACK, "gfx9-generic"),
    row("gfx90a", 0x3f, 0x90a, BOTH, ""),
    row("gfx90c", 0x32, 0x90c, XNACK, "gfx9-generic"),
    row("gfx940", 0x40, 0x940, BOTH, ""),
    row("gfx941", 0x4b, 0x941, BOTH, ""),
    row("gfx942", 0x4c, 0x942, BOTH, "gfx9-4-generic"),
    row("gfx950", 0x4f, 0x950, BOTH, "gfx9-4-generic"),
    row("gfx1010", 0x33, 0xa10, XNACK, "gfx10-1-generic"),
    row("gfx1011", 0x34, 0xa11, XNACK, "gfx10-1-generic"),
    row("gfx1012", 0x35, 0xa12, XNACK, "gfx10-1-generic"),
    row("gfx1013", 0x42, 0xa13, XNACK, "gfx10-1-generic"),
    row("gfx1030", 0x36, 0xa30, 0, "gfx10-3-generic"),
    row("gfx1031", 0x37, 0xa31, 0, "gfx10-3-generic"),
    row("gfx1032", 0x38, 0xa32, 0, "gfx10-3-generic"),
    row("gfx1033", 0x39, 0xa33, 0, "gfx10-3-generic"),
    row("gfx1034", 0x3e, 0xa34, 0, "gfx10-3-generic"),
    row("gfx1035", 0x3d, 0xa35, 0, "gfx10-3-generic"),
    row("gfx1036", 0x45, 0xa36, 0, "gfx10-3-generic"),
    row("gfx1100", 0x41, 0xb00, 0, "gfx11-generic"),
    row("gfx1101", 0x46, 0xb01, 0, "gfx11-generic"),
    row("gfx1102", 0x47, 0xb02, 0, "gfx11-generic"),
    row("gfx1103", 0x44, 0xb03, 0, "gfx11-generic"),
    row("gfx1150", 0x43, 0xb50, 0, "gfx11-generic"),
    row("gfx1151", 0x4a, 0xb51, 0, "gfx11-generic"),
    row("gfx1152", 0x55, 0xb52, 0, "gfx11-generic"),
    row("gfx1153", 0x58, 0xb53, 0, "gfx11-generic"),
    row("gfx1200", 0x48, 0xc00, 0, "gfx12-generic"),
    row("gfx1201", 0x4e, 0xc01, 0, "gfx12-generic"),
    row("gfx9-generic", 0x51, 0x900, XNACK, ""),
    row("gfx9-4-generic", 0x5f, 0x940, BOTH, ""),
    row("gfx10-1-generic", 0x52, 0xa10, XNACK, ""),
    row("gfx10-3-generic", 0x53, 0xa30, 0, ""),
    row("gfx11-generic", 0x54, 0xb00, 0, ""),
    row("gfx12-generic", 0x59, 0xc00, 0, ""),
];

impl Processor {
    /// Every known processor, oldest first, then the generic ones.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..TABLE.len() as u8).map(Self)
    }

    /// The processor with this exact name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::all().find(|processor| processor.name() == name)
    }

    pub(crate) fn from_machine(machine: u8) -> Option<Self> {
        Self::all().find(|processor| processor.row().machine == machine)
    }

    fn row(self) -> &'static Row {
        &TABLE[usize::from(self.0)]
    }

    /// LLVM's name, such as `gfx1030`.
    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// Major, minor and stepping: `(10, 3, 0)` for gfx1030.
    pub fn version(self) -> (u32, u32, u32) {
        let version = u32::from(self.row().version);
        (version >> 8, version >> 4 & 0xf, version & 0xf)
    }

    /// Whether it has image instructions, which the MI300 and MI350 series lack.
    pub fn has_images(self) -> bool {
        !matches!(self.version(), (9, 4.., _))
    }

    /// The most workgroups on each axis of a grid. RDNA 4 has one register for the last two IDs.
    pub fn max_work_groups(self) -> [u64; 3] {
        let later = if self.version().0 >= 12 {
            1 << 16
        } else {
            1 << 32
        };
        [1 << 32, later, later]
    }

    /// Whether this names a family of processors and no single one.
    pub fn is_generic(self) -> bool {
        self.name().ends_with("-generic")
    }

    /// The generic processor whose code this one also runs.
    pub fn generic(self) -> Option<Self> {
        Self::from_name(self.row().generic)
    }

    /// The wave size that the compiler uses unless told otherwise.
    pub fn default_wave_size(self) -> u32 {
        if self.version().0 >= 10 { 32 } else { 64 }
    }

    pub(crate) fn has_xnack(self) -> bool {
        self.row().features & XNACK != 0
    }

    /// Whether its registers can have error correction.
    pub fn has_sramecc(self) -> bool {
        self.row().features & SRAMECC != 0
    }
}

impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
