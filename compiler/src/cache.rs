//! The disk cache of compiled and translated code.
//!
//! An entry is its contents followed by their hash, keyed by the entry's name. A shared object
//! can so be loaded from where it lies, and a damaged or misplaced entry reads as absent.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use tempfile::{NamedTempFile, TempPath};

use crate::error::{Error, failed_to};
use crate::toolchain::{path_variable, user_folder};

const DEFAULT_LIMIT_MIB: u64 = 2048;
/// Each shard keeps its own share of the limit, so a write looks at few files.
const SHARDS: u8 = 16;
/// How old an entry's time of last use may be before a read renews it.
const RENEWAL_AGE: Duration = Duration::from_secs(3600);

/// The name of a cache entry: a hash of everything that its contents depend on.
///
/// Ironstone's version and the source of this crate are always part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CacheKey(blake3::Hash);

impl CacheKey {
    /// Starts a key for one kind of entry, such as `"cpu-kernel"`.
    pub fn new(kind: &str) -> Self {
        Self(blake3::hash(env!("SOURCE_FINGERPRINT").as_bytes())).with(kind)
    }

    /// Adds one field. Fields never run together: `"ab", "c"` differs from `"a", "bc"`.
    #[must_use]
    pub fn with(self, field: impl AsRef<[u8]>) -> Self {
        Self(blake3::keyed_hash(self.0.as_bytes(), field.as_ref()))
    }

    fn to_hex(self) -> String {
        self.0.to_string()
    }

    fn checksum(self, contents: &[u8]) -> [u8; blake3::OUT_LEN] {
        self.with(contents).0.into()
    }
}

/// A folder of entries that only this user can write, shared safely between processes.
///
/// A cache that cannot be read or written is merely empty: no method fails for that.
#[derive(Clone, Debug)]
pub struct Cache {
    folder: Option<PathBuf>,
    limit: u64,
}

/// A file that starts with an entry's contents. The path is good while this lives.
#[derive(Debug)]
pub struct CachedFile {
    path: PathBuf,
    contents: Vec<u8>,
    /// Stands in for the entry when the cache cannot be written.
    _temporary: Option<TempPath>,
}

impl CachedFile {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn contents(&self) -> &[u8] {
        &self.contents
    }
}

impl Cache {
    /// The user's cache: `IRONSTONE_CACHE_DIR`, else `ironstone` in the XDG cache folder, of at
    /// most `IRONSTONE_CACHE_SIZE` MiB.
    pub fn global() -> &'static Self {
        static GLOBAL: LazyLock<Cache> = LazyLock::new(|| {
            let folder = path_variable("IRONSTONE_CACHE_DIR");
            let folder = folder.or_else(|| user_folder("XDG_CACHE_HOME", ".cache"));
            let stated = std::env::var("IRONSTONE_CACHE_SIZE").ok();
            let stated = stated.filter(|size| !size.is_empty());
            let mib = stated.map_or(Ok(DEFAULT_LIMIT_MIB), |size| size.parse());
            let mib = mib.unwrap_or_else(|error| {
                tracing::warn!("IRONSTONE_CACHE_SIZE is not a number of MiB: {error}");
                DEFAULT_LIMIT_MIB
            });
            let limit = mib.saturating_mul(1 << 20);
            folder.map_or_else(Cache::disabled, |folder| Cache::at(folder, limit))
        });
        &GLOBAL
    }

    /// A cache in `folder` of at most `limit` bytes. The least recently used entries go first.
    pub fn at(folder: impl Into<PathBuf>, limit: u64) -> Self {
        let folder = (limit > 0).then(|| folder.into());
        Self { folder, limit }
    }

    /// A cache that keeps nothing.
    pub fn disabled() -> Self {
        Self {
            folder: None,
            limit: 0,
        }
    }

    /// Where the entries are kept, unless it is disabled.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    pub fn get(&self, key: &CacheKey) -> Option<Vec<u8>> {
        read_entry(&self.path_of(key)?, key).ok()
    }

    pub fn put(&self, key: &CacheKey, contents: &[u8]) {
        self.store(key, contents);
    }

    /// The entry as a file, for `dlopen`. `make` runs only if the entry is absent.
    pub fn file_or_insert_with<E: From<Error>>(
        &self,
        key: &CacheKey,
        make: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<CachedFile, E> {
        let cached = self
            .path_of(key)
            .and_then(|path| Some((read_entry(&path, key).ok()?, Some(path))));
        let (contents, path) = match cached {
            Some(cached) => cached,
            None => {
                let contents = make()?;
                let path = self.store(key, &contents);
                (contents, path)
            }
        };
        let (path, _temporary) = match path {
            Some(path) => (path, None),
            None => {
                let file = write_temporary(&crate::toolchain::temporary_folder(), key, &contents);
                let file = file.map_err(failed_to("write a temporary file"))?;
                (file.path().to_owned(), Some(file.into_temp_path()))
            }
        };
        Ok(CachedFile {
            path,
            contents,
            _temporary,
        })
    }

    fn path_of(&self, key: &CacheKey) -> Option<PathBuf> {
        let shard = format!("v1-{:x}", key.0.as_bytes()[0] % SHARDS);
        Some(self.folder.as_ref()?.join(shard).join(key.to_hex()))
    }

    fn store(&self, key: &CacheKey, contents: &[u8]) -> Option<PathBuf> {
        let share = self.limit / u64::from(SHARDS);
        let room = share.checked_sub((contents.len() + blake3::OUT_LEN) as u64)?;
        let path = self.path_of(key)?;
        let shard = path.parent()?;
        let write = || -> io::Result<()> {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(shard)?;
            ensure_private(&fs::metadata(shard)?)?;
            evict(shard, room)?;
            write_temporary(shard, key, contents)?.persist(&path)?;
            Ok(())
        };
        let warn =
            |error: &io::Error| tracing::warn!("cannot cache in {}: {error}", shard.display());
        write().inspect_err(warn).ok()?;
        Some(path)
    }
}

fn write_temporary(folder: &Path, key: &CacheKey, contents: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix_in("ironstone-", folder)?;
    file.write_all(contents)?;
    file.write_all(&key.checksum(contents))?;
    Ok(file)
}

/// The cache holds code that gets run, so what another user could have written is not trusted.
pub fn ensure_private(metadata: &fs::Metadata) -> io::Result<()> {
    // SAFETY: `geteuid` has no preconditions.
    let user = unsafe { libc::geteuid() };
    if ![user, 0].contains(&metadata.uid()) || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("other users can write there"));
    }
    Ok(())
}

fn read_entry(path: &Path, key: &CacheKey) -> io::Result<Vec<u8>> {
    ensure_private(&fs::metadata(path.with_file_name(""))?)?;
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    ensure_private(&metadata)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    match bytes.split_last_chunk() {
        Some((contents, checksum)) if *checksum == key.checksum(contents) => {
            bytes.truncate(contents.len());
        }
        _ => return Err(io::ErrorKind::InvalidData.into()),
    }
    if metadata
        .modified()?
        .elapsed()
        .is_ok_and(|age| age > RENEWAL_AGE)
    {
        // A read-only cache still serves.
        let _ = file.set_modified(SystemTime::now());
    }
    Ok(bytes)
}

/// Removes the least recently used files until at most `room` bytes are left.
fn evict(shard: &Path, room: u64) -> io::Result<()> {
    let files = fs::read_dir(shard)?.filter_map(|entry| {
        let entry = entry.ok()?;
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry))
    });
    let mut files: Vec<_> = files.collect();
    let mut used: u64 = files.iter().map(|(_, size, _)| size).sum();
    files.sort_by_key(|(used_at, ..)| *used_at);
    for (_, size, entry) in files {
        if used <= room {
            break;
        }
        // Another process may have removed it first.
        let _ = fs::remove_file(entry.path());
        used -= size;
    }
    Ok(())
}
