//! What the cache keeps, and when it must not answer.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ironstone_compiler::{Cache, CacheKey, Error, Input, Language, Stage};

use crate::{empty_build, opencl};

fn key(name: impl ToString) -> CacheKey {
    CacheKey::new("test").with(name.to_string())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let list = |folder: &Path| {
        fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    list(folder)
        .flat_map(|shard| list(&shard).collect::<Vec<_>>())
        .collect()
}

#[test]
fn a_build_is_cached_until_something_it_read_changes() {
    let folder = tempfile::Builder::new()
        .prefix("é $x #1 ")
        .tempdir()
        .unwrap();
    let [cache, first, second] = ["cache", "first", "second"].map(|name| folder.path().join(name));
    let define = |folder: &Path, name| {
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("name.h"), format!("#define NAME {name}")).unwrap();
    };
    let build = |more: &str| {
        let options = format!(
            "-I \"{}\" -I \"{}\" {more}",
            first.display(),
            second.display()
        );
        let build = opencl(
            "#include <name.h>\n#warning again\nkernel void NAME() {}",
            &options,
        );
        let output = build
            .cache(Cache::at(&cache, 1 << 30))
            .run(Stage::Executable)
            .unwrap();
        assert!(output.log.contains("again"));
        (
            output
                .code_object()
                .unwrap()
                .kernel_names()
                .collect::<String>(),
            output.cached,
        )
    };
    define(&second, "a");
    assert_eq!(build(""), ("a".into(), false));
    assert_eq!(build(""), ("a".into(), true));
    define(&second, "b");
    assert_eq!(build(""), ("b".into(), false));
    define(&first, "c");
    assert_eq!(build(""), ("c".into(), false));
    assert_eq!(build("-Dc=d"), ("d".into(), false));
    assert_eq!(build(""), ("c".into(), true));
}

#[test]
fn what_the_key_cannot_cover_is_not_cached() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache::at(folder.path().join("cache"), 1 << 30);
    fs::write(folder.path().join("more.s"), "s_nop 0").unwrap();
    let assembly = Input::source(Language::Assembly, "k.s", ".include \"more.s\"");
    let options = format!("-I \"{}\"", folder.path().display());
    for build in [
        empty_build("gfx1030", &options).input(assembly),
        opencl("constant char when[] = __TIME__;", ""),
    ] {
        let build = build.cache(cache.clone());
        let cached = || build.run(Stage::Relocatable).unwrap().cached;
        assert_eq!([cached(), cached()], [false; 2]);
    }
}

#[test]
fn a_damaged_entry_is_absent() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache::at(folder.path(), 1 << 20);
    cache.put(&key(1), b"contents");
    assert_eq!(cache.get(&key(1)).as_deref(), Some(&b"contents"[..]));
    let path = entries(folder.path()).remove(0);
    let whole = fs::read(&path).unwrap();
    for damaged in [
        &whole[..whole.len() - 1],
        &[b"C", &whole[1..]].concat(),
        &[],
    ] {
        fs::write(&path, damaged).unwrap();
        assert_eq!(cache.get(&key(1)), None);
    }
}

#[test]
fn an_entry_that_others_could_write_is_not_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache::at(folder.path(), 1 << 20);
    cache.put(&key(1), b"code");
    let shard = entries(folder.path())[0].with_file_name("");
    assert_eq!(
        fs::metadata(&shard).unwrap().permissions().mode() & 0o077,
        0
    );
    fs::set_permissions(&shard, fs::Permissions::from_mode(0o777)).unwrap();
    assert_eq!(cache.get(&key(1)), None);
}

#[test]
fn a_cache_that_cannot_be_written_still_gives_a_file() {
    let not_a_folder = tempfile::NamedTempFile::new().unwrap();
    let cache = Cache::at(not_a_folder.path(), 1 << 20);
    let file = cache
        .file_or_insert_with(&key(1), || Ok::<_, Error>(b"code".to_vec()))
        .unwrap();
    let path = file.path().to_owned();
    assert!(fs::read(&path).unwrap().starts_with(b"code"));
    drop(file);
    assert!(!path.exists());
}

#[test]
fn writers_share_a_bounded_cache() {
    const LIMIT: u64 = 100_000;
    let folder = tempfile::tempdir().unwrap();
    let churn = || {
        let cache = Cache::at(folder.path(), LIMIT);
        for number in 0..300 {
            let contents = [number as u8; 1000];
            cache.put(&key(number), &contents);
            assert!(
                cache
                    .get(&key(number))
                    .is_none_or(|found| found == contents)
            );
        }
    };
    std::thread::scope(|scope| drop([scope.spawn(churn), scope.spawn(churn)]));
    churn();
    let used: u64 = entries(folder.path())
        .iter()
        .map(|path| fs::metadata(path).unwrap().len())
        .sum();
    assert!((LIMIT / 2..=LIMIT).contains(&used), "{used}");
    assert!(Cache::at(folder.path(), LIMIT).get(&key(299)).is_some());
}
