//! `rocblas-test`, from Debian unstable.
//!
//! Its data file has a record of arguments for each of 1.6 million tests, and takes minutes to read.
//! So a case is a record, named `FUNCTION/INDEX`, and each run gets a file with only its own.

use std::fs::{self, File};
use std::ops::Range;
use std::process::Command;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;

use super::batch::{Batch, Event};
use super::debian::Debian;
use super::gtest::{self, FAST_BLAS};
use super::rig::{Case, Rig};

const DATA: &str = "/usr/share/librocblas4-tests/data/rocblas_gtest.data";

/// The file starts with a record between these marks, by which the program checks the layout.
const MARKS: [&[u8; 8]; 2] = [b"rocBLAS\0", b"ROCblas\0"];

/// A record's first fields, each a C string.
const FUNCTION: Range<usize> = 0..64;
const NAME: Range<usize> = 64..128;
const CATEGORY: Range<usize> = 128..192;

/// Those that AMD runs on each change. The others are for large matrices or several GPUs.
const CATEGORIES: [&str; 2] = ["quick", "pre_checkin"];

/// Goes into a record's name with its index, since nothing else leads from a test back to it.
const TAG: &str = "_record";

pub fn cases(_: &Rig) -> Result<Vec<Case>> {
    let tests = Rc::new(Tests::open()?);
    let batch = tests.clone() as Rc<dyn Batch>;
    let indices = (0..).map_while(|index| Some((index, tests.record(index)?)));
    let chosen = indices.filter(|(_, record)| CATEGORIES.contains(&text(&record[CATEGORY])));
    let case = |(index, record)| Case::in_batch(case_name(index, record), &batch);
    Ok(chosen.map(case).collect())
}

struct Tests {
    debian: Debian,
    data: Mmap,
    record_size: usize,
}

impl Tests {
    fn open() -> Result<Self> {
        let debian = Debian::with(&["librocblas4-tests", FAST_BLAS])?;
        // SAFETY: the file is a package's, and only read.
        let data = unsafe { Mmap::map(&File::open(debian.host_path(DATA))?) }?;
        let records = data.strip_prefix(MARKS[0]).unwrap_or_default();
        let record_size = records.array_windows().position(|it| it == MARKS[1]);
        let record_size = record_size.filter(|&size| size >= CATEGORY.end);
        Ok(Self {
            record_size: record_size.with_context(|| format!("{DATA} has a new format"))?,
            debian,
            data,
        })
    }

    fn header(&self) -> &[u8] {
        &self.data[..size_of_val(MARKS[0]) * MARKS.len() + self.record_size]
    }

    fn record(&self, index: usize) -> Option<&[u8]> {
        let records = &self.data[self.header().len()..];
        records.chunks_exact(self.record_size).nth(index)
    }
}

impl Batch for Tests {
    fn command(&self, rig: &Rig, device: &str, cases: &[&str]) -> Result<Command> {
        let mut data = self.header().to_vec();
        for case in cases {
            let index = case.rsplit('/').next().unwrap_or_default().parse()?;
            let mut record = self.record(index).context("no such record")?.to_vec();
            let name = format!("{}{TAG}{index}\0", text(&record[NAME]));
            ensure!(name.len() <= NAME.len(), "{case} has too long a name");
            record[NAME][..name.len()].copy_from_slice(name.as_bytes());
            data.extend(record);
        }
        let file = rig.scratch().join("rocblas.data");
        fs::write(&file, data)?;
        let program = gtest::installed("librocblas4-tests/rocblas-test");
        let mut command = self.debian.on(rig, device, program)?;
        command.arg("--data").arg(file);
        command.env("GTEST_LISTENER", "PASS_LINE_IN_LOG");
        Ok(command)
    }

    fn read(&self, line: &str) -> Option<(String, Event)> {
        let (test, event) = gtest::read(line)?;
        let index = test.split_once(TAG)?.1.split('_').next()?.parse().ok()?;
        Some((case_name(index, self.record(index)?), event))
    }
}

fn case_name(index: usize, record: &[u8]) -> String {
    format!("{}/{index}", text(&record[FUNCTION]))
}

fn text(field: &[u8]) -> &str {
    let text = std::ffi::CStr::from_bytes_until_nul(field).ok();
    text.and_then(|text| text.to_str().ok()).unwrap_or_default()
}
