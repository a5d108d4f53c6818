//! Solving, downloading and linking conda-forge packages.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use rattler::install::Installer;
use rattler::package_cache::{CacheMetadata, PackageCache};
use rattler_conda_types::package::{PackageFile, PathsJson};
use rattler_conda_types::{
    Channel, ChannelConfig, MatchSpec, ParseStrictness, RepoDataRecord, Subdir,
};
use rattler_networking::retry_policies::default_retry_policy;
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use rattler_virtual_packages::{VirtualPackageOverrides, VirtualPackages};

use crate::environment::{Environment, Extract, Part};

const CHANNEL: &str = "conda-forge";
const PARALLEL_DOWNLOADS: usize = 4;
const STALL_LIMIT: Duration = Duration::from_secs(120);

/// Fills `staged` with files that will work once it is renamed to `prefix`.
pub async fn install(
    environment: &Environment,
    parts: &[&Part],
    cache: &Path,
    staged: &Path,
    prefix: &Path,
) -> Result<()> {
    let conda = Conda::new(cache)?;
    eprintln!("Reading the package list of {CHANNEL}");
    let specs = Vec::from_iter(parts.iter().flat_map(|part| part.packages).copied());
    let extracts = || parts.iter().flat_map(|part| part.extracts);
    let packages = conda.solve(&specs, environment).await?;
    let mut carriers = Vec::new();
    for extract in extracts() {
        carriers.push(conda.newest(extract.package).await?);
    }
    conda
        .download_all(carriers.iter().chain(&packages).collect())
        .await?;

    eprintln!("Linking {} packages", packages.len());
    Installer::new()
        .with_download_client(conda.client.clone())
        .with_package_cache(conda.packages.clone())
        .with_alternative_target_prefix(prefix)
        .install(staged, packages)
        .await?;
    for (extract, carrier) in extracts().zip(&carriers) {
        copy_out(extract, conda.download(carrier).await?.path(), staged)?;
    }
    escape_clang_configuration(staged, prefix)
}

/// conda writes the prefix into clang's `.cfg` files as it is, where a space would split it in two.
fn escape_clang_configuration(staged: &Path, prefix: &Path) -> Result<()> {
    let prefix = prefix.to_string_lossy();
    let escaped = ["\\", " ", "'", "\""]
        .iter()
        .fold(prefix.to_string(), |text, special| {
            text.replace(special, &format!("\\{special}"))
        });
    for entry in fs::read_dir(staged.join("bin")).into_iter().flatten() {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "cfg") && !path.is_symlink() {
            fs::write(
                &path,
                fs::read_to_string(&path)?.replace(&*prefix, &escaped),
            )?;
        }
    }
    Ok(())
}

struct Conda {
    client: reqwest::Client,
    channel: Channel,
    gateway: Gateway,
    packages: PackageCache,
}

impl Conda {
    fn new(cache: &Path) -> Result<Self> {
        // This fails only if an earlier environment has done the same.
        #[allow(deprecated, reason = "the other provider takes minutes to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = reqwest::Client::builder()
            .user_agent("ironstone")
            .connect_timeout(STALL_LIMIT)
            .read_timeout(STALL_LIMIT)
            .build()
            .context("cannot set up HTTPS; are the system's CA certificates installed?")?;
        let packages = PackageCache::new(cache.join("packages"));
        let gateway = Gateway::builder()
            .with_client(client.clone())
            .with_cache_dir(cache.join("index"))
            .with_package_cache(packages.clone())
            .finish();
        let channel =
            Channel::from_str(CHANNEL, &ChannelConfig::default_with_root_dir(cache.into()))?;
        Ok(Self {
            client,
            channel,
            gateway,
            packages,
        })
    }

    async fn candidates(
        &self,
        specs: &[MatchSpec],
        with_dependencies: bool,
    ) -> Result<Vec<RepoDataRecord>> {
        let found = self
            .gateway
            .query(
                [self.channel.clone()],
                [Subdir::Linux64, Subdir::NoArch],
                specs.to_vec(),
            )
            .recursive(with_dependencies)
            .await
            .with_context(|| {
                format!("cannot read the package list of {CHANNEL}; is the network up?")
            })?;
        Ok(found
            .iter()
            .flat_map(|index| index.iter())
            .cloned()
            .collect())
    }

    /// The packages that satisfy `specs` on this machine, dependencies included.
    async fn solve(
        &self,
        specs: &[&str],
        environment: &Environment,
    ) -> Result<Vec<RepoDataRecord>> {
        let Environment {
            unfollowed,
            excluded,
            ..
        } = environment;
        let specs = specs
            .iter()
            .map(|spec| parse(spec))
            .collect::<Result<Vec<_>>>()?;
        let mut candidates = self.candidates(&specs, true).await?;
        for candidate in &mut candidates {
            let is_followed = |spec: &String| !unfollowed.contains(&name_in(spec));
            candidate.package_record.depends.retain(is_followed);
        }
        candidates.retain(|it| !excluded.contains(&it.package_record.name.as_normalized()));
        let machine = VirtualPackages::detect(&VirtualPackageOverrides::from_env(), None)?;
        let task = SolverTask {
            specs,
            virtual_packages: machine.into_generic_virtual_packages().collect(),
            ..SolverTask::from_iter([&candidates])
        };
        Ok(resolvo::Solver.solve(task)?.records)
    }

    /// The newest build that matches `spec`, whatever it depends on.
    async fn newest(&self, spec: &str) -> Result<RepoDataRecord> {
        let builds = self.candidates(&[parse(spec)?], false).await?;
        let newest = builds.into_iter().max();
        newest.with_context(|| format!("{CHANNEL} has no {spec}"))
    }

    async fn download_all(&self, mut records: Vec<&RepoDataRecord>) -> Result<()> {
        // The largest go first, so that none of them is left to run alone at the end.
        records.sort_by_key(|record| std::cmp::Reverse(megabytes(record)));
        let total: u64 = records.iter().copied().map(megabytes).sum();
        eprintln!("Downloading {} packages, {total} MB", records.len());
        let mut downloads = stream::iter(records)
            .map(|record| async move { self.download(record).await.map(|_| record) })
            .buffer_unordered(PARALLEL_DOWNLOADS);
        let mut done = 0;
        while let Some(record) = downloads.try_next().await? {
            done += megabytes(record);
            eprintln!("  [{done:>4}/{total} MB] {}", record.package_record);
        }
        Ok(())
    }

    /// The unpacked package, checked against its hash.
    async fn download(&self, record: &RepoDataRecord) -> Result<CacheMetadata> {
        let (url, client) = (record.url.clone(), self.client.clone().into());
        self.packages
            .get_or_fetch_from_url_with_retry(
                &record.package_record,
                url,
                client,
                default_retry_policy(),
                None,
                None,
            )
            .await
            .with_context(|| format!("cannot download {}", record.package_record))
    }
}

fn name_in(spec: &str) -> &str {
    spec.split([' ', '=', '<', '>']).next().unwrap_or(spec)
}

fn parse(spec: &str) -> Result<MatchSpec> {
    Ok(MatchSpec::from_str(spec, ParseStrictness::Lenient)?)
}

fn megabytes(record: &RepoDataRecord) -> u64 {
    (record.package_record.size.unwrap_or(0) + 500_000) / 1_000_000
}

fn copy_out(extract: &Extract, package: &Path, staged: &Path) -> Result<()> {
    let files = PathsJson::from_package_directory(package)?.paths;
    let mut files = files.iter().map(|entry| entry.relative_path.as_path());
    let folder = files
        .find_map(|file| {
            file.ancestors()
                .find(|folder| folder.ends_with(extract.from))
        })
        .with_context(|| format!("{} has no {}", extract.package, extract.from))?;
    let destination = staged.join(extract.to);
    Ok(copy_tree(&package.join(folder), &destination)?)
}

fn copy_tree(from: &Path, to: &Path) -> std::io::Result<()> {
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        copy_tree(&from.join(&name), &to.join(&name))
    })
}
