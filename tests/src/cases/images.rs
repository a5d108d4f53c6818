//! Images, against the formulas of the OpenCL specification.

mod reference;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, cast_slice};
use half::f16;
use ironstone_core::image::{
    Addressing, ChannelOrder, ChannelType, Filter, Format, Geometry, Image, Layout, Sampler,
};
use ironstone_core::{
    Allocation, DeviceInfo, DeviceKind, Features, Grid, Launch, Region, Transfer,
};

use crate::check::{each, random, same};
use crate::program::{Program, program};
use crate::rig::{Argument, Buffer};
use crate::{Case, Rig, Variant};

pub(super) const PROGRAM: Program = program!("images.cl", "");
pub(super) const TEXTURES: Program = program!("textures.hip", "");

const GEOMETRIES: [(Geometry, [u64; 3]); 6] = [
    (Geometry::Line, [7, 1, 1]),
    (Geometry::Plane, [7, 5, 1]),
    (Geometry::Volume, [7, 5, 3]),
    (Geometry::LineArray, [7, 1, 3]),
    (Geometry::PlaneArray, [7, 5, 3]),
    (Geometry::Buffer, [7, 1, 1]),
];

const PLACES: usize = 256;

pub(super) fn cases() -> Vec<Case> {
    let in_opencl = [
        case!(reading_formats),
        case!(writing_formats),
        case!(geometries),
        case!(samplers).also(&[Variant::Spirv]),
        case!(literal_samplers),
        case!(nearest_texels_of_a_long_line),
        case!(repeats_round_as_opencl_says),
        case!(halves),
        // Clang 22's SPIR-V leaves out the offset of a channel's type.
        case!(queries).source_only(),
    ];
    fn translates(info: &DeviceInfo) -> bool {
        matches!(info.kind, DeviceKind::Cpu | DeviceKind::Gpu)
    }
    // gfx90a can neither gather nor choose a level.
    fn has_all_sampling(info: &DeviceInfo) -> bool {
        !info.isa().starts_with("gfx90a")
    }
    let in_hip = [
        case!(levels).only_if(|info| translates(info) && has_all_sampling(info)),
        case!(gather).only_if(|info| info.kind != DeviceKind::Offline && has_all_sampling(info)),
        case!(divergent_textures),
        case!(atomics).only_if(translates),
    ];
    let all = in_opencl
        .into_iter()
        .chain(in_hip.map(Case::optimised_only));
    all.map(|case| case.needs(Features::IMAGES)).collect()
}

/// As an argument, its address.
struct Descriptor(Allocation);

impl Argument for Descriptor {
    fn set(&self, launch: &mut Launch, index: usize) -> ironstone_core::Result<()> {
        self.0.address().set(launch, index)
    }
}

fn format(order: ChannelOrder, ty: ChannelType) -> Format {
    Format::new(order, ty).expect("the cases name only formats that exist")
}

/// An image with its memory and its descriptor.
struct Picture {
    image: Image,
    descriptor: Descriptor,
    _memory: Allocation,
}

impl Picture {
    fn new<T: Pod>(rig: &Rig, layout: Layout, texels: &[T]) -> Result<Self> {
        let (image, memory) = rig.context.allocate_image(layout)?;
        write(rig, &image, texels)?;
        Ok(Self {
            descriptor: Descriptor(rig.context.describe_image(&image)?),
            image,
            _memory: memory,
        })
    }

    /// Four random floats in each texel.
    fn of_colours(rig: &Rig, geometry: Geometry, size: [u64; 3]) -> Result<(Self, Vec<[f32; 4]>)> {
        let layout = Layout::new(geometry, format(ChannelOrder::Rgba, ChannelType::F32), size)?;
        let texels = random(size.iter().product::<u64>() as usize, |rng| {
            [(); 4].map(|()| rng.f32())
        });
        Ok((Self::new(rig, layout, &texels)?, texels))
    }

    fn bytes(&self, rig: &Rig) -> Result<Vec<u8>> {
        let (source, extent) = self.image.region([0; 3], self.image.layout.size())?;
        let mut bytes = vec![0; extent.iter().product::<u64>() as usize];
        rig.run(Transfer {
            destination: packed(bytes.as_mut_ptr(), extent),
            source,
            extent,
        })?;
        Ok(bytes)
    }
}

fn packed(start: *const u8, [width, height, _]: [u64; 3]) -> Region {
    Region {
        address: start as u64,
        row_pitch: width,
        slice_pitch: width * height,
    }
}

fn write<T: Pod>(rig: &Rig, image: &Image, texels: &[T]) -> Result<()> {
    let (destination, extent) = image.region([0; 3], image.layout.size())?;
    ensure!(size_of_val(texels) as u64 == extent.iter().product::<u64>());
    rig.run(Transfer {
        destination,
        source: packed(texels.as_ptr().cast(), extent),
        extent,
    })
}

/// Every texel's place, in memory order.
fn places([width, height, depth]: [u64; 3]) -> Vec<[i32; 4]> {
    let place = |at: u64| [at % width, at / width % height, at / width / height, 0];
    (0..width * height * depth)
        .map(|at| place(at).map(|at| at as i32))
        .collect()
}

/// Runs a kernel that ends in the arguments `places, out`.
fn read<Place: Pod, Out: Pod>(
    rig: &Rig,
    kernel: &std::sync::Arc<ironstone_core::Function>,
    leading: &[&dyn Argument],
    places: &[Place],
) -> Result<Vec<Out>> {
    let (input, out): (_, Buffer<Out>) = (rig.upload(places)?, rig.output(places.len())?);
    let grid = Grid::linear(places.len() as u64, places.len().min(64) as u32);
    rig.launch(kernel, grid, &[leading, &[&input, &out]].concat())?;
    rig.read(&out)
}

/// A plane and a buffer of 256 texels in each format that the geometry has on AMD's GPUs.
fn each_format(mut check: impl FnMut(Layout) -> Result<()>) -> Result<()> {
    for format in Format::all() {
        let mut shapes = vec![(Geometry::Plane, [16, 16, 1])];
        shapes.extend(
            format
                .is_writable()
                .then_some((Geometry::Buffer, [256, 1, 1])),
        );
        for (geometry, size) in shapes {
            check(Layout::new(geometry, format, size)?)
                .with_context(|| format!("{geometry:?} of {format:?}"))?;
        }
    }
    Ok(())
}

fn reading_formats(rig: &Rig) -> Result<()> {
    let module = rig.load(&PROGRAM)?;
    each_format(|layout| {
        let (format, size) = (layout.format(), layout.format().texel_size() as usize);
        // Each byte of a texel takes every value.
        let byte = |at: usize| (at / size * (2 * (at % size) + 1) + 37 * (at % size)) as u8;
        let bytes = Vec::from_iter((0..256 * size).map(byte));
        let picture = Picture::new(rig, layout, &bytes)?;
        let kernel = module.function(&format!("load_{:?}", layout.geometry()))?;
        let got: Vec<[u32; 4]> =
            read(rig, &kernel, &[&picture.descriptor], &places(layout.size()))?;
        let texels = Vec::from_iter(bytes.chunks(size));
        let accepts = |component, got: u32, expected: u32| {
            let [got_float, expected_float] = [got, expected].map(f32::from_bits);
            match format.order() {
                ChannelOrder::Depth if component > 0 => true,
                ChannelOrder::Srgba => (got_float - expected_float).abs() < 1e-4,
                _ => got == expected || got_float.is_nan() && expected_float.is_nan(),
            }
        };
        each(
            &texels,
            &got,
            |texel| reference::decode(format, texel),
            accepts,
        )
    })
}

/// Kernels and fills convert alike.
fn writing_formats(rig: &Rig) -> Result<()> {
    let module = rig.load(&PROGRAM)?;
    each_format(|layout| {
        let format = layout.format();
        if !format.is_writable() {
            return Ok(());
        }
        let component = |rng: &mut fastrand::Rng| match format.channel_type().is_integer() {
            true => (rng.i32(..) >> rng.u32(..32)) as u32,
            // Products with these are exact, and the halves too.
            false => (rng.i16(-160..160) as f32 / 128.0).to_bits(),
        };
        let colours = random(256, |rng| [(); 4].map(|()| component(rng)));
        let expected = Vec::from_iter(colours.iter().flat_map(|&c| reference::encode(format, c)));
        let picture = Picture::new(rig, layout, &vec![0_u8; expected.len()])?;
        rig.launch(
            &module.function(&format!("store_{:?}", layout.geometry()))?,
            Grid::linear(256, 64),
            &[
                &picture.descriptor,
                &rig.upload(&places(layout.size()))?,
                &rig.upload(&colours)?,
            ],
        )?;
        same(&picture.bytes(rig)?, expected.iter().copied())?;
        rig.run(picture.image.fill([0; 3], layout.size(), colours[0])?)?;
        same(
            &picture.bytes(rig)?,
            expected[..expected.len() / 256].repeat(256),
        )
    })
}

/// Outside an image, a read gives zeros and a write does nothing.
fn geometries(rig: &Rig) -> Result<()> {
    let module = rig.load(&PROGRAM)?;
    for (geometry, size) in GEOMETRIES {
        let (picture, before) = Picture::of_colours(rig, geometry, size)?;
        let mut places = places(size);
        // AMD's runtime gives a buffer more elements than it has.
        if geometry != Geometry::Buffer {
            for axis in (0..3).filter(|&axis| size[axis] > 1) {
                for outside in [-1, size[axis] as i32, i32::MAX] {
                    places.push(std::array::from_fn(
                        |at| if at == axis { outside } else { 0 },
                    ));
                }
            }
        }
        places.resize(places.len().next_multiple_of(64), [1 << 20; 4]);
        let run = |verb: &str| module.function(&format!("{verb}_{geometry:?}"));
        let got: Vec<[f32; 4]> = read(rig, &run("load")?, &[&picture.descriptor], &places)?;
        let padded = before.iter().copied().chain(std::iter::repeat([0.0; 4]));
        same(&got, padded.take(places.len())).with_context(|| format!("{geometry:?}"))?;

        let after = Vec::from_iter((0..places.len()).map(|index| [index as f32; 4]));
        rig.launch(
            &run("store")?,
            Grid::linear(places.len() as u64, 64),
            &[
                &picture.descriptor,
                &rig.upload(&places)?,
                &rig.upload(&after)?,
            ],
        )?;
        same(
            &picture.bytes(rig)?,
            cast_slice(&after[..before.len()]).iter().copied(),
        )
        .with_context(|| format!("{geometry:?}"))?;
    }
    Ok(())
}

/// Positions in texels, up to two images past each edge, and never near a texel's own edge.
fn positions(size: [u64; 3]) -> Vec<[f32; 4]> {
    random(PLACES, |rng| {
        let reach = if rng.bool() { 0 } else { 16 };
        let [x, y, z] = size.map(|size| {
            let eighths = rng.i32(-reach * size as i32..(8 + reach) * size as i32);
            (eighths as f32 + 0.5) / 8.0
        });
        [x, y, z, 0.0]
    })
}

/// AMD's GPUs blend texels with less precision than a single has.
fn is_close(rig: &Rig) -> impl Fn(usize, f32, f64) -> bool + use<> {
    let is_hardware = rig.context.info().kind == DeviceKind::AmdGpu;
    let tolerance = if is_hardware { 1e-2 } else { 2e-5 };
    move |_, got, expected| (f64::from(got) - expected).abs() < tolerance
}

fn samplers(rig: &Rig) -> Result<()> {
    use Addressing::*;
    let module = rig.load(&PROGRAM)?;
    let modes = [
        (false, [Edge; 3]),
        (false, [Border; 3]),
        (true, [Edge; 3]),
        (true, [Border; 3]),
        (true, [Repeat; 3]),
        (true, [Mirror; 3]),
        (true, [Mirror, Border, Repeat]),
    ];
    for &(geometry, size) in &GEOMETRIES[..5] {
        let (picture, texels) = Picture::of_colours(rig, geometry, size)?;
        let kernel = module.function(&format!("sample_{geometry:?}"))?;
        let positions = positions(size);
        for ((normalized, addressing), filter) in modes
            .into_iter()
            .flat_map(|mode| [(mode, Filter::Nearest), (mode, Filter::Linear)])
        {
            let sampler = Sampler {
                normalized,
                addressing,
                filter,
                ..Sampler::default()
            };
            let mut places = positions.clone();
            for axis in (0..reference::axes(geometry)).filter(|_| normalized) {
                places
                    .iter_mut()
                    .for_each(|place| place[axis] /= size[axis] as f32);
            }
            let leading = [
                &picture.descriptor as _,
                &Descriptor(rig.context.describe_sampler(&sampler)?) as _,
            ];
            let got: Vec<[f32; 4]> = read(rig, &kernel, &leading, &places)?;
            let expected = |at| reference::sample(&picture.image.layout, &texels, &sampler, at);
            each(&positions, &got, expected, is_close(rig))
                .with_context(|| format!("{geometry:?} with {sampler:?}"))?;
        }
    }
    Ok(())
}

/// The border is opaque in a format that has no alpha.
fn literal_samplers(rig: &Rig) -> Result<()> {
    let size = [7, 5, 1];
    let layout = Layout::new(
        Geometry::Plane,
        format(ChannelOrder::Rg, ChannelType::Unorm8),
        size,
    )?;
    let bytes = random(35, |rng| [rng.u8(..), rng.u8(..)]);
    let texels = Vec::from_iter(
        bytes
            .iter()
            .map(|&[r, g]| [r, g, 0, 0].map(|c| f32::from(c) / 255.0)),
    );
    let (picture, positions) = (Picture::new(rig, layout, &bytes)?, positions(size));
    let kernel = rig.kernel(&PROGRAM, "literal_samplers")?;
    let got: Vec<[f32; 12]> = read(rig, &kernel, &[&picture.descriptor], &positions)?;
    let samplers = [
        (Addressing::Edge, Filter::Nearest),
        (Addressing::Border, Filter::Linear),
        (Addressing::Mirror, Filter::Nearest),
    ];
    let expected = |at| {
        let colours = samplers.map(|(mode, filter)| {
            let sampler = Sampler {
                addressing: [mode; 3],
                filter,
                ..Sampler::default()
            };
            let [r, g, b, _] = reference::sample(&layout, &texels, &sampler, at);
            [r, g, b, 1.0]
        });
        std::array::from_fn(|index| colours[index / 4][index % 4])
    };
    each(&positions, &got, expected, is_close(rig))
}

/// AMD's library multiplies a texel's index by an approximate reciprocal of the width.
fn nearest_texels_of_a_long_line(rig: &Rig) -> Result<()> {
    let kernel = rig.kernel(&PROGRAM, "sample_Line")?;
    let sampler = Descriptor(rig.context.describe_sampler(&Sampler {
        normalized: true,
        ..Sampler::default()
    })?);
    for width in [16_320, 15_040, 12_352] {
        let (picture, texels) = Picture::of_colours(rig, Geometry::Line, [width, 1, 1])?;
        let places = Vec::from_iter((0..width).map(|x| [(x as f32 + 0.5) / width as f32; 4]));
        let got: Vec<[f32; 4]> = read(rig, &kernel, &[&picture.descriptor, &sampler], &places)?;
        same(&got, texels)?;
    }
    Ok(())
}

/// OpenCL takes a coordinate's fraction and then scales it, which here rounds to a texel's centre.
/// In the other order, a little of its neighbour would show.
fn repeats_round_as_opencl_says(rig: &Rig) -> Result<()> {
    let sampler = Descriptor(rig.context.describe_sampler(&Sampler {
        normalized: true,
        addressing: [Addressing::Repeat; 3],
        filter: Filter::Linear,
        ..Sampler::default()
    })?);
    let (picture, texels) = Picture::of_colours(rig, Geometry::Line, [167, 1, 1])?;
    let places = [[f32::from_bits(0xbd1f_6cd7); 4]; 64];
    let kernel = rig.kernel(&PROGRAM, "sample_Line")?;
    let got: Vec<[f32; 4]> = read(rig, &kernel, &[&picture.descriptor, &sampler], &places)?;
    same(&got, [texels[160]; 64])
}

fn halves(rig: &Rig) -> Result<()> {
    let texels = random(64, |rng| [(); 4].map(|()| rng.i16(-999..999) as f32 / 8.0));
    let as_halves = |texel: &[f32; 4]| texel.map(|float| f16::from_f32(float).to_bits());
    let halves = Vec::from_iter(texels.iter().map(as_halves));
    let layout = |geometry, ty, size| Layout::new(geometry, format(ChannelOrder::Rgba, ty), size);
    let plane = |ty| Picture::new(rig, layout(Geometry::Plane, ty, [8, 8, 1])?, &texels);
    let line = || {
        Picture::new(
            rig,
            layout(Geometry::Buffer, ChannelType::F16, [64, 1, 1])?,
            &halves,
        )
    };
    let pictures = [
        plane(ChannelType::F32)?,
        plane(ChannelType::F32)?,
        line()?,
        line()?,
    ];
    let places = rig.upload(&Vec::from_iter((0..64_u16).map(|at| [at % 8, at / 8])))?;
    let [a, b, c, d] = pictures.each_ref().map(|picture| &picture.descriptor);
    rig.launch(
        &rig.kernel(&PROGRAM, "halves")?,
        Grid::linear(64, 64),
        &[a, b, c, d, &places],
    )?;
    let reversed = || texels.iter().map(|&[r, g, b, a]| [a, b, g, r]);
    same(
        &pictures[1].bytes(rig)?,
        reversed().flatten().flat_map(f32::to_le_bytes),
    )?;
    let halves = reversed().flat_map(|texel| as_halves(&texel));
    same(&pictures[3].bytes(rig)?, halves.flat_map(u16::to_le_bytes))
}

fn queries(rig: &Rig) -> Result<()> {
    let picture = |geometry, size: [u64; 3]| {
        let layout = Layout::new(
            geometry,
            format(ChannelOrder::Bgra, ChannelType::Snorm8),
            size,
        )?;
        Picture::new(
            rig,
            layout,
            &vec![0_u32; size.iter().product::<u64>() as usize],
        )
    };
    let pictures = [
        picture(Geometry::Volume, [9, 6, 4])?,
        picture(Geometry::PlaneArray, [3, 10, 5])?,
        picture(Geometry::Buffer, [20_000, 1, 1])?,
    ];
    let ([a, b, c], out) = (
        pictures.each_ref().map(|p| &p.descriptor),
        rig.output::<i32>(10)?,
    );
    rig.launch(
        &rig.kernel(&PROGRAM, "queries")?,
        Grid::linear(1, 1),
        &[a, b, c, &out],
    )?;
    same(&rig.read(&out)?, [9, 6, 4, 0, 3, 10, 5, 20_000, 1, 1])
}

/// By a given level of detail, and by gradients that come to the same.
fn levels(rig: &Rig) -> Result<()> {
    let red = format(ChannelOrder::R, ChannelType::F32);
    let layout = Layout::new(Geometry::Plane, red, [16, 6, 1])?.with_levels(5);
    let (image, _memory) = rig.context.allocate_image(layout)?;
    let mut levels = Vec::new();
    for level in (0..).map_while(|level| image.level(level)) {
        let texels = random(
            level.layout.size().iter().product::<u64>() as usize,
            fastrand::Rng::f32,
        );
        write(rig, &level, &texels)?;
        levels.push((
            level.layout,
            Vec::from_iter(texels.into_iter().map(|red| [red; 4])),
        ));
    }
    let places = random(PLACES, |rng| {
        [
            rng.f32(),
            rng.f32(),
            (rng.i32(-8..48) as f32 + 0.5) / 8.0,
            0.0,
        ]
    });
    let kernel = rig.kernel(&TEXTURES, "levels")?;
    for level_filter in [Filter::Nearest, Filter::Linear] {
        let sampler = Sampler {
            normalized: true,
            filter: Filter::Linear,
            level_filter: Some(level_filter),
            level_bias: 0.25,
            level_range: Some([0.125, 9.0]),
            ..Sampler::default()
        };
        let texture = Descriptor(rig.context.describe_texture(&image, &sampler)?);
        let got: Vec<[f32; 2]> = read(rig, &kernel, &[&texture], &places)?;
        let expected = |[x, y, lod, _]: [f32; 4]| {
            let at_level = |level: f64| {
                let (layout, texels) = &levels[level as usize];
                let [width, height, _] = layout.size().map(|size| size as f32);
                reference::sample(layout, texels, &sampler, [x * width, y * height, 0.0, 0.0])[0]
            };
            let lod = f64::from(lod + 0.25).clamp(0.125, 4.0);
            let (finer, coarser) = (at_level(lod.floor()), at_level(lod.ceil()));
            [match level_filter {
                Filter::Nearest => at_level(lod.round()),
                Filter::Linear => finer + (coarser - finer) * lod.fract(),
            }; 2]
        };
        each(&places, &got, expected, is_close(rig))?;
    }
    Ok(())
}

fn gather(rig: &Rig) -> Result<()> {
    let size = [7, 5, 1];
    let (picture, texels) = Picture::of_colours(rig, Geometry::Plane, size)?;
    let linear = Sampler {
        filter: Filter::Linear,
        ..Sampler::default()
    };
    let (texture, positions) = (
        Descriptor(rig.context.describe_texture(&picture.image, &linear)?),
        positions(size),
    );
    let got: Vec<[f32; 4]> = read(
        rig,
        &rig.kernel(&TEXTURES, "gather")?,
        &[&texture],
        &positions,
    )?;
    let expected = |[x, y, ..]: [f32; 4]| {
        [(-0.5, 0.5), (0.5, 0.5), (0.5, -0.5), (-0.5, -0.5)].map(|(right, down)| {
            let at = [x + right, y + down, 0.0, 0.0];
            reference::sample(&picture.image.layout, &texels, &Sampler::default(), at)[1]
        })
    };
    each(&positions, &got, expected, is_close(rig))
}

fn divergent_textures(rig: &Rig) -> Result<()> {
    let (mut kept, mut rows) = (Vec::new(), Vec::new());
    for width in 5..8 {
        let (picture, texels) = Picture::of_colours(rig, Geometry::Plane, [width, 2, 1])?;
        kept.push((
            Descriptor(
                rig.context
                    .describe_texture(&picture.image, &Sampler::default())?,
            ),
            picture,
        ));
        rows.push(texels[width as usize..].to_vec());
    }
    let choices = random(PLACES, |rng| rng.usize(..3));
    let textures = Vec::from_iter(choices.iter().map(|&choice| kept[choice].0.0.address()));
    let got: Vec<f32> = rig.map(&TEXTURES, "divergent", 64, &textures)?;
    same(
        &got,
        (0..)
            .zip(choices)
            .map(|(id, choice)| rows[choice][id % 5][0]),
    )
}

fn atomics(rig: &Rig) -> Result<()> {
    let layout = Layout::new(
        Geometry::Line,
        format(ChannelOrder::R, ChannelType::U32),
        [9, 1, 1],
    )?;
    let picture = Picture::new(rig, layout, &[0_u32; 9])?;
    let (bins, size) = (random(PLACES, |rng| rng.u32(..12)), rig.output::<i32>(4)?);
    rig.launch(
        &rig.kernel(&TEXTURES, "histogram")?,
        Grid::linear(PLACES as u64, 64),
        &[&picture.descriptor, &rig.upload(&bins)?, &size],
    )?;
    same(&rig.read(&size)?, [9, 1, 1, 1])?;
    let counts = (0..9).map(|bin| bins.iter().filter(|&&other| other == bin).count() as u32);
    same(&picture.bytes(rig)?, counts.flat_map(u32::to_le_bytes))
}
