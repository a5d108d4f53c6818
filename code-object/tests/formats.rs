//! The readers and the loader, on files that clang wrote and on damaged copies of them.

mod runtime;

use std::ptr::NonNull;

use ironstone_code_object::{
    ArgumentKind, CodeObject, Error, FatBinary, LoadedImage, TargetId, write_bundle,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use runtime::{BASE, Device, exercise, measured};

const V2: &[u8] = include_bytes!("fixtures/v2.co");
const V3: &[u8] = include_bytes!("fixtures/v3.co");
const V4: &[u8] = include_bytes!("fixtures/v4.co");
const V5: &[u8] = include_bytes!("fixtures/v5.co");
const V6: &[u8] = include_bytes!("fixtures/v6.co");
const COMPRESSED: &[u8] = include_bytes!("fixtures/compressed.bundle");

fn target(name: &str) -> TargetId {
    name.parse().unwrap()
}

fn plain_bundle() -> Vec<u8> {
    write_bundle(&[
        (target("gfx906:xnack-"), V5),
        (target("gfx10-3-generic"), V6),
    ])
}

/// A compressed bundle with a header of this version.
fn compressed(version: u16, method: u16, plain_size: usize, payload: &[u8]) -> Vec<u8> {
    let sizes = match version {
        1 => (plain_size as u32).to_le_bytes().to_vec(),
        2 => [payload.len() as u32 + 24, plain_size as u32]
            .map(u32::to_le_bytes)
            .concat(),
        _ => [payload.len() as u64 + 32, plain_size as u64]
            .map(u64::to_le_bytes)
            .concat(),
    };
    [
        &b"CCOB"[..],
        &version.to_le_bytes(),
        &method.to_le_bytes(),
        &sizes,
        &[0; 8],
        payload,
    ]
    .concat()
}

/// The fixture's Zstandard frame under each version of the header, then zlib.
fn compressed_bundles() -> Vec<Vec<u8>> {
    let plain_size = u32::from_le_bytes(COMPRESSED[12..16].try_into().unwrap()) as usize;
    let mut bundles = [1, 2, 3]
        .map(|version| compressed(version, 1, plain_size, &COMPRESSED[24..]))
        .to_vec();
    let plain = plain_bundle();
    bundles.push(compressed(
        2,
        0,
        plain.len(),
        &miniz_oxide::deflate::compress_to_vec_zlib(&plain, 1),
    ));
    bundles
}

#[test]
fn target_ids_parse_in_every_spelling() {
    for (written, canonical) in [
        ("gfx1030", "gfx1030"),
        (
            "amdgcn-amd-amdhsa--gfx90a:xnack-:sramecc+",
            "gfx90a:sramecc+:xnack-",
        ),
        ("amdgcn-amd-amdhsa-gfx900", "gfx900"),
        ("amdgcn-amd-amdhsa-unknown-gfx11-generic", "gfx11-generic"),
        ("gfx906+sram-ecc", "gfx906:sramecc+:xnack-"),
    ] {
        assert_eq!(target(written).to_string(), canonical);
    }
    for (written, complaint) in [
        ("gxf1030", "did you mean gfx1030?"),
        ("GFX90A", "did you mean gfx90a?"),
        ("sm_80", "names like"),
        ("gfx1030:xnack+", "has no feature `xnack`"),
        ("gfx90a:xnack", "must end in"),
        ("gfx90a:xnack+:xnack-", "twice"),
    ] {
        let message = written.parse::<TargetId>().unwrap_err().to_string();
        assert!(message.contains(complaint), "{message}");
    }
}

#[test]
fn code_runs_where_llvm_says() {
    for (code, device, runs) in [
        ("gfx90a", "gfx90a:sramecc+:xnack-", true),
        ("gfx90a:xnack-", "gfx90a:sramecc+:xnack-", true),
        ("gfx90a:xnack+", "gfx90a:sramecc+:xnack-", false),
        ("gfx90a:xnack+", "gfx90a", false),
        ("gfx10-3-generic", "gfx1036", true),
        ("gfx9-generic", "gfx908", false),
        ("gfx1030", "gfx1031", false),
        ("gfx1030", "gfx10-3-generic", false),
    ] {
        assert_eq!(
            target(code).runs_on(&target(device)),
            runs,
            "{code} on {device}"
        );
    }
}

#[test]
fn the_most_specific_entry_is_chosen() {
    let names = ["gfx9-generic", "gfx906", "gfx906:xnack+", "gfx906:xnack-"];
    let binary = FatBinary::parse(write_bundle(
        &names.map(|name| (target(name), name.as_bytes())),
    ))
    .unwrap();
    for (device, chosen) in [("gfx906:xnack-", 3), ("gfx906", 1), ("gfx900", 0)] {
        assert_eq!(
            binary.entry_for(&target(device)).unwrap().bytes(),
            names[chosen]
        );
    }
    let message = binary
        .entry_for(&target("gfx1100"))
        .unwrap_err()
        .to_string();
    assert!(
        message.contains(&names.join(", ")) && message.contains("--offload-arch=gfx1100"),
        "{message}"
    );
}

#[test]
fn every_version_describes_the_same_kernel() {
    let targets = [
        "gfx803",
        "gfx803",
        "gfx906:xnack-",
        "gfx906:xnack-",
        "gfx10-3-generic",
    ];
    for ((version, file), name) in (2..).zip([V2, V3, V4, V5, V6]).zip(targets) {
        let object = CodeObject::parse(file).unwrap();
        assert_eq!((object.version(), object.target()), (version, target(name)));
        assert!(object.kernel_names().eq(["add", "nothing"]));
        let kernel = object.kernel("add").unwrap();
        let layout: Vec<_> = kernel
            .arguments
            .iter()
            .map(|argument| (argument.offset, argument.size))
            .collect();
        assert_eq!(layout, [(0, 8), (8, 1), (12, 4), (32, 32)], "v{version}");
        assert_eq!(kernel.arguments[2].kind, ArgumentKind::DynamicSharedPointer);
        assert_eq!(kernel.arguments[3].name.as_deref(), Some("wide"));
        let first_hidden = if version < 5 {
            ArgumentKind::HiddenGlobalOffsetX
        } else {
            ArgumentKind::HiddenBlockCountX
        };
        assert_eq!(
            (
                kernel.hidden_arguments[0].kind,
                kernel.hidden_arguments[0].offset
            ),
            (first_hidden, 64)
        );
        assert_eq!(kernel.required_workgroup_size, Some([64, 2, 1]));
        assert_eq!(
            kernel.wavefront_size,
            object.target().processor().default_wave_size()
        );
        assert_eq!(
            object.kernel_at(kernel.descriptor_address).unwrap().index,
            0
        );

        const S_ENDPGM: [u8; 4] = [0, 0, 0x81, 0xbf];
        let nothing = object.kernel("nothing.kd").unwrap();
        assert!(
            object
                .code_at(nothing.entry_address)
                .unwrap()
                .starts_with(&S_ENDPGM)
        );
    }
}

#[test]
fn loading_relocates_and_dropping_frees() {
    let device = Device::default();
    for file in [V2, V3, V4, V5] {
        let object = CodeObject::parse(file).unwrap();
        let image = LoadedImage::load(&device, &object, |_| None).unwrap();
        let contents = |name| {
            let symbol = object.symbol(name).unwrap();
            &image.segment()[symbol.address as usize..][..symbol.size as usize]
        };
        let counts = image.symbol_address("counts").unwrap();
        assert_eq!(contents("last"), (counts + 12).to_le_bytes());
        assert_eq!(
            contents("counts"),
            [1u32, 2, 3, 4].map(u32::to_le_bytes).concat()
        );
        assert_eq!(contents("zeros"), [0; 20_000]);
        assert_eq!(
            image.host_address(counts),
            Some(NonNull::from(&contents("counts")[0]))
        );
        assert_eq!(image.host_address(BASE + object.image_size()), None);
    }
    assert_eq!(device.live.get(), 0);
}

#[test]
fn a_failed_load_leaks_nothing() {
    let device = Device {
        fails_to_freeze: true,
        ..Device::default()
    };
    let load = |file| LoadedImage::load(&device, &CodeObject::parse(file).unwrap(), |_| None).err();
    assert!(matches!(load(V5), Some(Error::Context(_))));
    assert!(matches!(load(V6), Some(Error::IsaNotSupported(_))));
    assert_eq!(device.live.get(), 0);
}

#[test]
fn every_container_is_measured_and_opened() {
    for image in compressed_bundles()
        .into_iter()
        .chain([plain_bundle(), V6.to_vec()])
    {
        assert_eq!(measured(&image), Some(Ok(image.len())));
        let targets: Vec<_> = FatBinary::parse(image.clone()).unwrap().targets().collect();
        assert_eq!(FatBinary::targets_of(image.clone()), Ok(targets));
        let object = FatBinary::parse(image)
            .unwrap()
            .code_object_for(&target("gfx1031"))
            .unwrap();
        assert_eq!(object.bytes(), V6);
    }
    assert_eq!(measured(b"x"), Some(Err(Error::UnknownFormat)));
}

#[test]
fn a_section_holds_several_bundles() {
    let mut section = Vec::new();
    for bundle in compressed_bundles().into_iter().chain([plain_bundle()]) {
        section.extend(bundle);
        section.resize(section.len().next_multiple_of(4096), 0);
    }
    let entries = FatBinary::parse_all(section)
        .unwrap()
        .map(|binary| binary.unwrap().entries().len());
    assert_eq!(entries.collect::<Vec<_>>(), [2; 5]);
}

#[test]
fn older_offload_kinds_take_the_target_from_the_code() {
    for kind in ["hip", "hcc"] {
        let mut bundle = write_bundle(&[(target("gfx906"), V4)]);
        let at = bundle
            .windows(5)
            .position(|window| window == b"hipv4")
            .unwrap();
        let id = format!("{kind}-amdgcn-amd-amdhsa----gfx906");
        bundle[at..][..id.len()].copy_from_slice(id.as_bytes());
        assert!(
            FatBinary::parse(bundle)
                .unwrap()
                .targets()
                .eq([target("gfx906:xnack-")])
        );
    }
}

#[test]
fn stated_sizes_are_not_believed() {
    let huge = compressed(3, 1, 1 << 40, &COMPRESSED[24..]);
    assert!(matches!(
        FatBinary::parse(huge),
        Err(Error::TooLarge { .. })
    ));
    for size in [100, 4 << 30] {
        let wrong = compressed(3, 1, size, &COMPRESSED[24..]);
        assert!(matches!(FatBinary::parse(wrong), Err(Error::Malformed(_))));
    }
}

fn files() -> impl Strategy<Value = Vec<u8>> {
    let mut files = [V2, V3, V4, V5, V6].map(<[u8]>::to_vec).to_vec();
    files.extend(compressed_bundles().into_iter().chain([plain_bundle()]));
    select(files)
}

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_truncated_file_is_an_error(mut file in files(), length: Index) {
        file.truncate(length.index(file.len()));
        prop_assert!(exercise(file).is_err());
    }

    #[test]
    fn damage_never_panics(mut file in files(), edits in prop::collection::vec(any::<(Index, u8, u8)>(), 1..6)) {
        for (place, value, style) in edits {
            // Headers and tables lie at the two ends.
            let reach = [file.len(), 200, 1500][usize::from(style % 3)].min(file.len());
            let at = if style & 4 == 0 { place.index(reach) } else { file.len() - 1 - place.index(reach) };
            let (value, width) = if style & 8 == 0 { (value, 1) } else { (0xff, 1 << (value % 4)) };
            file.iter_mut().skip(at).take(width).for_each(|byte| *byte = value);
        }
        let _ = exercise(file);
    }

    #[test]
    fn any_text_is_a_target_or_an_error(text in "(amdgcn-amd-amdhsa-?-?)?gfx(90a|906|1030|é)([:+](xnack|sramecc|é)?[+-]?){0,3}") {
        if let Ok(parsed) = text.parse::<TargetId>() {
            prop_assert_eq!(target(&parsed.isa_name()), parsed);
        }
    }
}
