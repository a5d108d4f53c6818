//! kpack: ROCm's way to ship a library's device code apart from it, in an archive for each GPU.
//!
//! An archive is `KPAK`, a version of 32 bits and an offset of 64, then the code objects, and at
//! that offset a MessagePack table of contents. The library keeps only a [`KpackReference`].

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use serde::Deserialize;

use crate::error::{Error, Result, malformed};
use crate::{TargetId, compressed};

pub(crate) const MAGIC: &[u8] = b"KPAK";
const VERSION: u32 = 1;

/// Stands for any target's name in a search path.
const PLACEHOLDER: &str = "@GFXARCH@";
const MOST_REFERENCE_BYTES: u64 = 1 << 16;

/// A library has a reference for each of its source files, and they all name the same archives.
static OPEN: Mutex<BTreeMap<PathBuf, Arc<Archive>>> = Mutex::new(BTreeMap::new());

/// What a library has in place of a fat binary.
#[derive(Debug, Deserialize)]
pub struct KpackReference {
    /// The library's name in the archives.
    kernel_name: String,
    kpack_search_paths: Vec<String>,
}

/// One code object of an archive.
pub struct KpackEntry {
    /// `None` for a processor newer than this release, and for SPIR-V.
    pub target: Option<TargetId>,
    pub target_name: String,
    archive: Arc<Archive>,
    item: Item,
}

impl KpackReference {
    /// Reads no more of `bytes` than the reference, whose length is stated nowhere.
    pub fn read(bytes: impl Read) -> Result<Self> {
        let reference = rmp_serde::from_read(bytes.take(MOST_REFERENCE_BYTES));
        reference.map_err(|error| malformed(format!("a kpack reference is unreadable: {error}")))
    }

    /// The code of the `index`th fat binary of `library`, in every archive that is installed.
    pub fn entries(&self, library: &Path, index: u64) -> Result<Vec<KpackEntry>> {
        let (key, patterns) = (
            format!("{}#{index}", self.kernel_name),
            self.patterns(library),
        );
        let (mut entries, mut failure) = (Vec::new(), None);
        for path in patterns.iter().flat_map(|pattern| matching_files(pattern)) {
            // One GPU's damaged archive does not spoil another's.
            let archive = Archive::shared(&path).map_err(|error| failure = Some(error));
            let Ok(archive) = archive else { continue };
            let items = archive.contents.toc.get(&key).into_iter().flatten();
            entries.extend(items.map(|(name, &item)| KpackEntry {
                target: name.parse().ok(),
                target_name: name.clone(),
                archive: archive.clone(),
                item,
            }));
        }
        if entries.is_empty() {
            let searched = patterns.iter().map(|it| it.display().to_string()).collect();
            return Err(failure.unwrap_or(Error::KpackNotFound { key, searched }));
        }
        Ok(entries)
    }

    /// The variables are those of AMD's runtime.
    fn patterns(&self, library: &Path) -> Vec<PathBuf> {
        let listed = |variable| {
            let list = env::var_os(variable).unwrap_or_default();
            Vec::from_iter(env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()))
        };
        let overriding = listed("ROCM_KPACK_PATH");
        if !overriding.is_empty() {
            return overriding;
        }
        let own =
            (self.kpack_search_paths.iter()).map(|path| library.with_file_name("").join(path));
        listed("ROCM_KPACK_PATH_PREFIX")
            .into_iter()
            .chain(own)
            .collect()
    }
}

/// The files that `pattern` names, with any text in place of its placeholder.
fn matching_files(pattern: &Path) -> Vec<PathBuf> {
    let (place, (start, end)) = match pattern
        .ancestors()
        .find_map(|place| Some((place, place.file_name()?.to_str()?.split_once(PLACEHOLDER)?)))
    {
        Some(found) => found,
        None => return Vec::from_iter(pattern.is_file().then(|| pattern.into())),
    };
    let below = pattern.strip_prefix(place).unwrap_or(Path::new(""));
    let siblings = fs::read_dir(place.with_file_name(""))
        .into_iter()
        .flatten()
        .flatten();
    let fits = |name: &str| name.strip_prefix(start).is_some_and(|it| it.ends_with(end));
    let named = siblings.filter(|entry| entry.file_name().to_str().is_some_and(fits));
    let paths = named.map(|entry| PathBuf::from_iter(entry.path().iter().chain(below)));
    let mut files = Vec::from_iter(paths.filter(|path| path.is_file()));
    files.sort();
    files
}

impl KpackEntry {
    /// The one that fits `device` best, as [`FatBinary::entry_for`](crate::FatBinary::entry_for) chooses.
    pub fn best_for<'a>(entries: &'a [Self], device: &TargetId) -> Option<&'a Self> {
        TargetId::best_for(entries, device, |entry| entry.target)
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        let Archive {
            file,
            blobs,
            contents,
            ..
        } = &*self.archive;
        let missing = || malformed("a kpack archive's table names code that it does not hold");
        let blob = blobs.get(self.item.ordinal).ok_or_else(missing)?;
        let mut bytes = vec![0; blob.size];
        (file.read_exact_at(&mut bytes, blob.offset)).map_err(|it| self.archive.damaged(it))?;
        match contents.compression_scheme {
            Compression::None => Ok(bytes),
            Compression::Zstd => compressed::zstd(&bytes, self.item.original_size),
        }
    }
}

struct Archive {
    path: PathBuf,
    file: File,
    contents: Contents,
    /// By ordinal. Each lies inside the file.
    blobs: Vec<Blob>,
}

#[derive(Deserialize)]
struct Contents {
    #[serde(default)]
    compression_scheme: Compression,
    /// Where uncompressed code lies.
    #[serde(default)]
    blobs: Vec<Blob>,
    /// Where compressed code lies: a count, then each frame after its size, both of 32 bits.
    #[serde(default)]
    zstd_offset: u64,
    /// By fat binary, then by target.
    toc: BTreeMap<String, BTreeMap<String, Item>>,
}

#[derive(Default, Deserialize)]
enum Compression {
    #[default]
    #[serde(rename = "none")]
    None,
    #[serde(rename = "zstd-per-kernel")]
    Zstd,
}

#[derive(Clone, Copy, Deserialize)]
struct Blob {
    offset: u64,
    size: usize,
}

#[derive(Clone, Copy, Deserialize)]
struct Item {
    ordinal: usize,
    #[serde(default)]
    original_size: usize,
}

impl Archive {
    fn shared(path: &Path) -> Result<Arc<Self>> {
        let open = || OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(archive) = open().get(path) {
            return Ok(archive.clone());
        }
        let archive = Arc::new(Self::open(path).map_err(|error| damaged(path, error))?);
        Ok(open().entry(path.into()).or_insert(archive).clone())
    }

    fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        if bytes_at::<4>(&file, 0)? != MAGIC {
            return Err(io::Error::other("it does not start with KPAK"));
        }
        let version = u32::from_le_bytes(bytes_at(&file, 4)?);
        if version != VERSION {
            return Err(io::Error::other(format!(
                "it has version {version}, not {VERSION}"
            )));
        }
        let mut table = BufReader::new(&file);
        table.seek(SeekFrom::Start(u64::from_le_bytes(bytes_at(&file, 8)?)))?;
        let mut contents: Contents = rmp_serde::from_read(table).map_err(io::Error::other)?;
        let blobs = match contents.compression_scheme {
            Compression::None => std::mem::take(&mut contents.blobs),
            Compression::Zstd => frames(&file, contents.zstd_offset)?,
        };
        let length = file.metadata()?.len();
        if (blobs.iter()).any(|blob| blob.offset.saturating_add(blob.size as u64) > length) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Self {
            path: path.into(),
            file,
            contents,
            blobs,
        })
    }

    fn damaged(&self, error: io::Error) -> Error {
        damaged(&self.path, error)
    }
}

fn damaged(path: &Path, error: io::Error) -> Error {
    malformed(format!(
        "the kpack archive {} cannot be read: {error}",
        path.display()
    ))
}

fn frames(file: &File, start: u64) -> io::Result<Vec<Blob>> {
    let word_at = |offset| bytes_at(file, offset).map(u32::from_le_bytes);
    let count = word_at(start)?;
    let mut end = start + 4;
    let next = |_| {
        let (offset, size) = (end + 4, word_at(end)?);
        end = offset + u64::from(size);
        Ok(Blob {
            offset,
            size: size as usize,
        })
    };
    (0..count).map(next).collect()
}

fn bytes_at<const N: usize>(file: &File, offset: u64) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset).map(|()| bytes)
}
