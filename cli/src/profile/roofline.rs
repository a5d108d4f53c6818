//! Places each kernel on the roofline of a GPU with its ISA.

use std::collections::BTreeSet;

use ironstone_code_object::Processor;
use ironstone_instrument::profile::KernelProfile;
use maud::{Markup, html};

/// A product, with the peak single-precision vector rate and the bandwidth that AMD gives for it.
struct Gpu {
    name: &'static str,
    gigaflops: f64,
    gigabytes: f64,
}

fn gpu_for(isa: &str) -> Option<Gpu> {
    let (name, gigaflops, gigabytes) = match Processor::from_name(isa)?.version() {
        (9, 0, 8) => ("Instinct MI100", 23_100.0, 1229.0),
        (9, 0, 10) => ("Instinct MI210", 22_600.0, 1638.0),
        (9, 4, _) => ("Instinct MI300X", 163_400.0, 5300.0),
        (9, 5, _) => ("Instinct MI355X", 157_300.0, 8000.0),
        (9, ..) => ("Instinct MI50", 13_300.0, 1024.0),
        (10, 1, _) => ("Radeon RX 5700 XT", 9750.0, 448.0),
        (10, ..) => ("Radeon RX 6800 XT", 20_740.0, 512.0),
        (11, ..) => ("Radeon RX 7900 XTX", 61_400.0, 960.0),
        (12, ..) => ("Radeon RX 9070 XT", 48_700.0, 640.0),
        _ => return None,
    };
    Some(Gpu {
        name,
        gigaflops,
        gigabytes,
    })
}

// The plot's area, and the powers of ten at its edges.
const LEFT: f64 = 60.0;
const RIGHT: f64 = 700.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 280.0;
const INTENSITIES: [i32; 2] = [-3, 3];
const RATES: [i32; 2] = [-1, 6];

fn scale(value: f64, [least, most]: [i32; 2], from: f64, to: f64) -> f64 {
    let share = (value.log10() - f64::from(least)) / f64::from(most - least);
    (from + share.clamp(0.0, 1.0) * (to - from)).round()
}

fn x(intensity: f64) -> f64 {
    scale(intensity, INTENSITIES, LEFT, RIGHT)
}

fn y(rate: f64) -> f64 {
    scale(rate, RATES, BOTTOM, TOP)
}

impl Gpu {
    /// The point of the roof above this many operations a byte.
    fn roof(&self, intensity: f64) -> (f64, f64) {
        let intensity = intensity.max(10_f64.powi(INTENSITIES[0]));
        (
            x(intensity),
            y(self.gigaflops.min(intensity * self.gigabytes)),
        )
    }
}

pub fn render(kernels: &[KernelProfile]) -> Markup {
    let placed = Vec::from_iter(
        (1..)
            .zip(kernels)
            .filter(|(_, it)| it.total.float_operations > 0),
    );
    let isas = BTreeSet::from_iter(placed.iter().map(|(_, kernel)| &kernel.isa));
    html! {
        @for (isa, gpu) in isas.into_iter().filter_map(|isa| Some((isa, gpu_for(isa)?))) {
            h2 { "Roofline: " (isa) ", as in the " (gpu.name) }
            p {
                "A dot is the most that a kernel could reach if every cache line that it touches came from memory; "
                "a ring, with ideal accesses. Caches and matrix units can lift a kernel above this roof. "
                "A kernel with no floating-point arithmetic is left out."
            }
            svg viewBox="0 0 720 325" role="img" aria-label="Roofline" {
                (axes())
                (roof(&gpu))
                @for (number, kernel) in placed.iter().filter(|(_, it)| &it.isa == isa) {
                    (point(&gpu, *number, kernel))
                }
            }
        }
    }
}

fn axes() -> Markup {
    let powers = |[least, most]: [i32; 2]| (least..=most).map(|it| 10_f64.powi(it));
    html! {
        @for intensity in powers(INTENSITIES) {
            line x1=(x(intensity)) x2=(x(intensity)) y1=(TOP) y2=(BOTTOM) {}
            text x=(x(intensity)) y=(BOTTOM + 16.0) text-anchor="middle" { (intensity) }
        }
        @for rate in powers(RATES) {
            line x1=(LEFT) x2=(RIGHT) y1=(y(rate)) y2=(y(rate)) {}
            text x=(LEFT - 6.0) y=(y(rate) + 4.0) text-anchor="end" { (rate) }
        }
        text x=((LEFT + RIGHT) / 2.0) y=(BOTTOM + 38.0) text-anchor="middle" { "floating-point operations a byte" }
        text x=(LEFT + 6.0) y=(TOP + 15.0) { "GFLOP/s" }
    }
}

fn roof(gpu: &Gpu) -> Markup {
    let corners = [0.0, gpu.gigaflops / gpu.gigabytes, f64::MAX].map(|it| gpu.roof(it));
    html! {
        polyline points=(corners.map(|(x, y)| format!("{x},{y}")).join(" ")) {}
        text x=(RIGHT - 6.0) y=(corners[2].1 + 18.0) text-anchor="end" {
            (gpu.gigaflops / 1000.0) " TFLOP/s, " (gpu.gigabytes) " GB/s"
        }
    }
}

fn point(gpu: &Gpu, number: u32, kernel: &KernelProfile) -> Markup {
    let total = &kernel.total;
    let intensity = |lines: u64| {
        total.float_operations as f64 / (lines * u64::from(kernel.cache_line_bytes)).max(1) as f64
    };
    let [(x, y), ideal] =
        [total.transactions, total.ideal_transactions].map(|it| gpu.roof(intensity(it)));
    html! {
        a href={ "#k" (number) } {
            title { (kernel.kernel) (format!(": {:.3} operations a byte", intensity(total.transactions))) }
            circle.ideal cx=(ideal.0) cy=(ideal.1) r="4" {}
            circle cx=(x) cy=(y) r="4" {}
            text x=(x) y=(y - 9.0) text-anchor="middle" { (number) }
        }
    }
}
