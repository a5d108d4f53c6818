//! Translations, kept in the disk cache.

use ironstone_compiler::{Cache, CacheKey};
use ironstone_core::{Error, Result, threads};
use ironstone_translate::lift::KernelCode;
use ironstone_translate::simt::Launch;
use ironstone_translate::{Mode, Notes, Target};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// `form` names the target's language, for the cache.
pub fn translate<T>(
    form: &str,
    code: &KernelCode,
    target: &T,
    launch: &Launch,
    cache: &Cache,
) -> Result<(T::Code, Notes)>
where
    T: Target<Launch = Launch, Code: Serialize + DeserializeOwned + Send> + Serialize + Sync,
{
    let (name, mode) = (&code.kernel().name, Mode::from_environment());
    let request = rmp_serde::to_vec(&(target, launch)).map_err(|error| failure(name, error))?;
    let key = CacheKey::new(form)
        .with(code.fingerprint())
        .with(mode.fingerprint())
        .with(request);
    if let Some(known) = (cache.get(&key)).and_then(|bytes| rmp_serde::from_slice(&bytes).ok()) {
        return Ok(known);
    }
    let translate = || {
        let artifact = ironstone_translate::translate(code, target, launch, mode);
        let artifact = artifact.map_err(|error| failure(name, error))?;
        Ok::<_, Error>((artifact.code, artifact.notes))
    };
    let translation = threads::isolate(translate).map_err(|error| match error {
        Error::Internal(_) => failure(name, error),
        error => error,
    })??;
    if let Ok(bytes) = rmp_serde::to_vec(&translation) {
        cache.put(&key, &bytes);
    }
    Ok(translation)
}

/// The error of a kernel that cannot be made to run.
pub fn failure(kernel: &str, reason: impl ToString) -> Error {
    Error::Translation {
        kernel: kernel.to_owned(),
        reason: reason.to_string(),
    }
}
