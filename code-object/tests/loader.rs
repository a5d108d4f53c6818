//! Each hook of the loader, on a file that declares a sampler, an image and a program's segment.

use std::cell::RefCell;
use std::ops::Range;
use std::ptr::NonNull;

use ironstone_code_object::image::{Addressing, Filter, Format, Geometry, Layout, Sampler};
use ironstone_code_object::{
    CodeObject, Error, LoadedImage, LoaderContext, Result, SegmentKind, TargetId, dump,
};

const V2: &[u8] = include_bytes!("fixtures/v2.co");
static V5: &[u8] = include_bytes!("fixtures/v5.co");

/// Normalised, linear and repeating.
const SAMPLER: [u8; 8] = [8, 0, 1, 0, 1, 1, 3, 0];
/// Writable, two-dimensional, RGBA and float.
const IMAGE: [u8; 8] = [40, 0, 4, 0, 1, 8, 15, 0];

/// Memory that the host cannot see. Its images and samplers are the default ones.
#[derive(Default)]
struct Device {
    /// By segment, until it is freed.
    memory: RefCell<Vec<Option<Vec<u8>>>>,
    frozen: RefCell<Vec<usize>>,
    parts: RefCell<Vec<(SegmentKind, Range<u64>)>>,
}

impl Device {
    fn read(&self, address: u64, size: usize) -> Vec<u8> {
        let memory = self.memory.borrow();
        let segment = memory[(address >> 32) as usize - 1].as_ref().unwrap();
        segment[address as u32 as usize..][..size].to_vec()
    }

    fn is_empty(&self) -> bool {
        self.memory.borrow().iter().all(Option::is_none)
    }
}

impl LoaderContext for &Device {
    type Segment = usize;

    fn isa_supported(&self, _: &TargetId) -> bool {
        true
    }

    fn segment_allocate(&self, size: u64, _: u64) -> Result<usize> {
        if size > 1 << 20 {
            return Err(Error::OutOfMemory(size));
        }
        self.memory.borrow_mut().push(Some(vec![0; size as usize]));
        Ok(self.memory.borrow().len() - 1)
    }

    fn segment_declare(&self, _: &mut usize, kind: SegmentKind, range: Range<u64>) -> Result<()> {
        self.parts.borrow_mut().push((kind, range));
        Ok(())
    }

    fn segment_copy(&self, segment: &mut usize, offset: u64, bytes: &[u8]) -> Result<()> {
        assert!(!self.frozen.borrow().contains(segment));
        let mut memory = self.memory.borrow_mut();
        memory[*segment].as_mut().unwrap()[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn segment_freeze(&self, segment: &mut usize) -> Result<()> {
        self.frozen.borrow_mut().push(*segment);
        Ok(())
    }

    fn segment_free(&self, segment: usize) {
        self.memory.borrow_mut()[segment].take().unwrap();
    }

    fn segment_device_address(&self, segment: &usize) -> u64 {
        (*segment as u64 + 1) << 32
    }

    fn segment_host_address(&self, _: &usize) -> Option<NonNull<u8>> {
        None
    }
}

/// A device that replaces each hook that has a default, and notes the calls.
#[derive(Default)]
struct Overriding(RefCell<Vec<String>>);

impl LoaderContext for &Overriding {
    type Segment = u64;

    fn isa_from_name(&self, name: &str) -> Option<TargetId> {
        self.0.borrow_mut().push(name[..17].into());
        "gfx803".parse().ok()
    }

    fn isa_supported(&self, isa: &TargetId) -> bool {
        isa.processor().name() == "gfx803"
    }

    fn segment_allocate(&self, _: u64, _: u64) -> Result<u64> {
        Ok(0)
    }

    fn segment_copy(&self, _: &mut u64, _: u64, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn segment_freeze(&self, _: &mut u64) -> Result<()> {
        Ok(())
    }

    fn segment_free(&self, segment: u64) {
        self.0.borrow_mut().push(format!("free {segment}"));
    }

    fn segment_device_address(&self, segment: &u64) -> u64 {
        *segment
    }

    fn segment_host_address(&self, _: &u64) -> Option<NonNull<u8>> {
        None
    }

    fn sampler_create(&self, _: &Sampler) -> Result<u64> {
        Ok(1)
    }

    fn sampler_destroy(&self, sampler: u64) {
        self.0
            .borrow_mut()
            .push(format!("destroy sampler {sampler}"));
    }

    fn image_create(&self, _: &Layout) -> Result<u64> {
        Ok(2)
    }

    fn image_destroy(&self, image: u64) {
        self.0.borrow_mut().push(format!("destroy image {image}"));
    }
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn field(file: &[u8], at: usize, size: usize) -> usize {
    (file[at..][..size].iter()).rfold(0, |value, &byte| value << 8 | usize::from(byte))
}

/// The v2 fixture, whose `counts` gets the handles of a sampler and of an image `width` wide, and
/// whose last segment is the program's. No compiler of today writes these, so they are added here.
fn declaring(sampler: [u8; 8], width: u64) -> Vec<u8> {
    let counts = CodeObject::parse(V2)
        .unwrap()
        .symbol("counts")
        .unwrap()
        .address;
    let mut file = V2.to_vec();
    let mut programs = (0..field(V2, 56, 2)).map(|index| field(V2, 32, 8) + 56 * index);
    let last_load = programs.rfind(|&at| field(V2, at, 4) == 1).unwrap();
    file[last_load..][..4].copy_from_slice(&0x6000_0000u32.to_le_bytes());

    let mut append = |bytes: &[u8]| {
        file.resize(file.len().next_multiple_of(8), 0);
        file.extend(bytes);
        [file.len() - bytes.len(), bytes.len()].map(|number| number as u64)
    };
    let count = field(V2, 60, 2);
    let mut sections = V2[field(V2, 40, 8)..][..64 * count].to_vec();
    let [start, size] = append(&[&sampler[..], &IMAGE, &words(&[width, 3, 0, 0])].concat());
    sections.extend(words(&[1 << 32, 0x10, 0, start, size, 0, 8, 0]));

    let table = (0..count)
        .find(|index| field(&sections, 64 * index + 4, 4) == 2)
        .unwrap();
    let symbols =
        &V2[field(&sections, 64 * table + 24, 8)..][..field(&sections, 64 * table + 32, 8)];
    let (metadata, first) = (12 << 32 | (count as u64) << 48, symbols.len() as u64 / 24);
    let place = append(&[symbols, &words(&[metadata, 0, 8, metadata, 8, 40])].concat());
    sections[64 * table + 24..][..16].copy_from_slice(&words(&place));

    let address_of = |section: usize| field(&sections, 64 * section + 16, 8) as u64;
    let data = (0..count).rfind(|&section| (1..=counts).contains(&address_of(section)));
    let (links, counts) = (
        table | data.unwrap() << 32,
        counts - address_of(data.unwrap()),
    );
    let [start, size] = append(&words(&[
        counts,
        first << 32 | 4,
        0,
        counts + 8,
        (first + 1) << 32 | 5,
        0,
    ]));
    sections.extend(words(&[4 << 32, 0, 0, start, size, links as u64, 8, 24]));
    let [start, _] = append(&sections);
    file[40..48].copy_from_slice(&start.to_le_bytes());
    file[60] += 2;
    file
}

#[test]
fn a_declared_sampler_and_image_get_descriptors_and_handles() {
    let (device, object) = (
        Device::default(),
        CodeObject::parse(declaring(SAMPLER, 5)).unwrap(),
    );
    let loaded = LoadedImage::load(&device, &object, |_| None).unwrap();
    let handles = device.read(loaded.symbol_address("counts").unwrap(), 16);
    let [sampler, image] = [0, 8].map(|at| field(&handles, at, 8) as u64);

    let expected = Sampler {
        normalized: true,
        addressing: [Addressing::Repeat; 3],
        filter: Filter::Linear,
        ..Sampler::default()
    };
    assert_eq!(
        device.read(sampler, 16),
        expected.descriptor().map(u32::to_le_bytes).concat()
    );
    let layout = Layout::new(Geometry::Plane, Format::from_hsa(8, 15).unwrap(), [5, 3, 1]).unwrap();
    assert_eq!(
        device.read(image, 48),
        layout
            .descriptor(image + 256)
            .map(u32::to_le_bytes)
            .concat()
    );
    assert_eq!(device.read(image + 256, 240), [0; 240]);
    assert_eq!(*device.frozen.borrow(), [1, 2, 0]);
    assert_eq!(
        device.parts.borrow().last().unwrap().0,
        SegmentKind::ProgramGlobal
    );
    drop(loaded);
    assert!(device.is_empty());
}

#[test]
fn a_device_can_make_its_own_samplers_and_images() {
    let (device, object) = (
        Overriding::default(),
        CodeObject::parse(declaring(SAMPLER, 5)).unwrap(),
    );
    drop(LoadedImage::load(&device, &object, |_| None).unwrap());
    assert_eq!(
        *device.0.borrow(),
        [
            "amdgcn-amd-amdhsa",
            "destroy sampler 1",
            "destroy image 2",
            "free 0"
        ]
    );
}

#[test]
fn a_bad_declaration_is_an_error_and_leaks_nothing() {
    for file in [
        declaring([8, 0, 1, 0, 1, 1, 9, 0], 5),
        declaring(IMAGE, 5),
        declaring(SAMPLER, 0),
    ] {
        assert!(matches!(CodeObject::parse(file), Err(Error::Malformed(_))));
    }
    let mut file = declaring(SAMPLER, 1 << 14);
    let height = file.windows(8).rposition(|bytes| bytes == IMAGE).unwrap() + 16;
    file[height] = 200;
    let device = Device::default();
    let outcome = LoadedImage::load(&device, &CodeObject::parse(file).unwrap(), |_| None);
    assert!(matches!(outcome, Err(Error::OutOfMemory(_))) && device.is_empty());
}

#[test]
fn segments_are_declared_by_kind_and_frozen_code_has_a_host_copy() {
    let (device, object) = (Device::default(), CodeObject::parse(V5).unwrap());
    let loaded = LoadedImage::load(&device, &object, |_| None).unwrap();
    let kind_at = |address: u64| {
        let parts = device.parts.borrow();
        let part = parts
            .iter()
            .find(|(_, range)| range.contains(&(address - loaded.base())));
        part.unwrap().0
    };
    let counts = loaded.symbol_address("counts").unwrap();
    assert_eq!(
        (kind_at(counts), loaded.host_address(counts)),
        (SegmentKind::Global, None)
    );
    assert_ne!(loaded.kernels().len(), 0);
    for entry in loaded.kernels() {
        let (name, descriptor) = entry.unwrap();
        let kernel = loaded.kernel_at(descriptor).unwrap();
        let code = loaded.base() + kernel.entry_address;
        assert_eq!(kernel.name, name);
        assert_eq!(
            [descriptor, code].map(kind_at),
            [SegmentKind::ReadOnly, SegmentKind::Code]
        );
        let host = loaded.host_address(code).unwrap().as_ptr() as usize;
        assert_eq!(V5[host - V5.as_ptr() as usize..][..4], device.read(code, 4));
    }
}

#[test]
fn a_loaded_code_object_is_dumped_once() {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("dumped é");
    let _ = std::fs::remove_dir_all(&folder);
    for _ in 0..2 {
        dump::write_loaded(&folder, &CodeObject::parse(V5).unwrap()).unwrap();
    }
    let files = std::fs::read_dir(&folder).unwrap();
    let contents = files.map(|file| std::fs::read(file.unwrap().path()).unwrap());
    assert!(contents.eq([V5]));
}
