//! A suite's expected failures: `tests/suites/NAME.txt`, with a line `DEVICES | CASE | REASON` for each.

use std::{fs, io};

use anyhow::{Result, bail};
use ironstone_xtask::process::workspace_root;

pub struct Expectations(Vec<[String; 3]>);

impl Expectations {
    /// A suite with no list is expected to pass.
    pub fn of(suite: &str) -> Result<Self> {
        let path = workspace_root().join(format!("tests/suites/{suite}.txt"));
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text?,
        };
        let parse = |line: &str| {
            let fields = line.splitn(3, '|').map(|field| field.trim().to_owned());
            match <[String; 3]>::try_from(fields.collect::<Vec<_>>()) {
                Ok(fields) if !fields.contains(&String::new()) => Ok(fields),
                _ => bail!(
                    "{}: `{line}` is not DEVICES | CASE | REASON",
                    path.display()
                ),
            }
        };
        let lines = text.lines().map(str::trim);
        let entries = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        entries.map(parse).collect::<Result<_>>().map(Self)
    }

    /// Why `case` fails on `device`, if it is expected to. A device may be listed as `DEVICE/ISA`.
    pub fn reason(&self, device: &str, isa: Option<&str>, case: &str) -> Option<&str> {
        let kind = device.split(':').next()?;
        let is_listed = |listed: &str| match listed.split_once('/') {
            Some((listed, listed_isa)) => listed == kind && Some(listed_isa) == isa,
            None => listed == kind,
        };
        let applies = |[devices, name, _]: &&[String; 3]| {
            name == case && devices.split_whitespace().any(is_listed)
        };
        self.0.iter().find(applies).map(|[.., reason]| &**reason)
    }
}
