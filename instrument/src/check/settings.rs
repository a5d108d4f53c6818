//! What a check looks for, and what it keeps quiet about.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::check::finding::{Finding, Kind};
use crate::check::reporting::{Entry, JOURNAL};
use crate::check::waits::MARK_WAVE_BARRIERS;
use crate::journal;

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("`{0}` is no kind of finding; the kinds are {kinds}", kinds = Kind::ALL.map(Kind::name).join(", "))]
    UnknownKind(String),
    #[error("line {line}: write a suppression as KIND:PATTERN, such as `race:rocsolver::*`")]
    Syntax { line: usize },
    #[error("line {line}: {cause}")]
    InLine { line: usize, cause: Box<Self> },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub(crate) kinds: BTreeSet<Kind>,
    suppressions: Vec<Suppression>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Suppression {
    /// `None` for any.
    kind: Option<Kind>,
    pattern: String,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            kinds: Kind::ALL.into_iter().filter(|it| it.is_default()).collect(),
            suppressions: Vec::new(),
        }
    }
}

impl Settings {
    /// From a list of kinds, `default`, `all` and `no-KIND`. One that starts with the last
    /// takes from the default.
    pub fn with_kinds(list: &str) -> Result<Self, SettingsError> {
        let (list, mut settings) = (list.trim().to_lowercase(), Settings::default());
        if !list.starts_with("no-") {
            settings.kinds.clear();
        }
        for item in list.split(',').map(str::trim) {
            match (item, item.strip_prefix("no-")) {
                ("all", _) => settings.kinds.extend(Kind::ALL),
                ("default", _) => settings.kinds.extend(Settings::default().kinds),
                (_, Some(name)) => _ = settings.kinds.remove(&kind_named(name)?),
                (name, None) => _ = settings.kinds.insert(kind_named(name)?),
            }
        }
        Ok(settings)
    }

    /// Adds the lines of a suppression file.
    pub fn suppress(&mut self, text: &str) -> Result<(), SettingsError> {
        for (line, rule) in (1..).zip(text.lines().map(str::trim)) {
            if rule.is_empty() || rule.starts_with('#') {
                continue;
            }
            let parts = rule.split_once(':').filter(|it| !it.1.trim().is_empty());
            let (kind, pattern) = parts.ok_or(SettingsError::Syntax { line })?;
            let kind = Some(kind.trim())
                .filter(|&kind| kind != "*")
                .map(kind_named);
            let in_line = |cause: SettingsError| SettingsError::InLine {
                line,
                cause: cause.into(),
            };
            self.suppressions.push(Suppression {
                kind: kind.transpose().map_err(in_line)?,
                pattern: format!("*{}*", pattern.trim()),
            });
        }
        Ok(())
    }

    /// Starts the empty journal at `path`, from which checked processes read these settings.
    pub fn begin_journal(&self, path: &Path) -> io::Result<()> {
        journal::append(path, [Entry::Settings(self.clone())])
    }

    /// `None` unless this process is checked.
    pub(crate) fn of_this_process() -> Option<Self> {
        JOURNAL.path()?;
        Some(match JOURNAL.first_entry() {
            Some(Entry::Settings(settings)) => settings,
            _ => Settings::default(),
        })
    }

    /// For source that is built at run time.
    pub(crate) fn build_options(&self) -> Vec<&'static str> {
        // A private array has bounds only while it stays in private memory.
        let mut options = vec![
            "-mllvm",
            "-disable-promote-alloca-to-vector",
            "-mllvm",
            "-disable-promote-alloca-to-lds",
        ];
        options.extend((self.wants(Kind::MissingWaveBarrier)).then_some(MARK_WAVE_BARRIERS));
        options
    }

    pub(crate) fn wants(&self, kind: Kind) -> bool {
        self.kinds.contains(&kind)
    }

    pub(crate) fn suppresses(&self, finding: &Finding) -> bool {
        self.suppressions.iter().any(|rule| {
            let pattern = WildMatch::new(&rule.pattern);
            rule.kind.is_none_or(|kind| kind == finding.kind)
                && finding.names().any(|name| pattern.matches(name))
        })
    }
}

fn kind_named(name: &str) -> Result<Kind, SettingsError> {
    let is_named = |kind: &Kind| kind.name().eq_ignore_ascii_case(name);
    let kind = Kind::ALL.into_iter().find(is_named);
    kind.ok_or_else(|| SettingsError::UnknownKind(name.to_owned()))
}
