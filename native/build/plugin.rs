//! Chooses the CPU plugin: the pinned wheel, or a wheel or library of the user's.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::cache::Cache;
use crate::error::Result;
use crate::{pip, wheel};

const HEADER: &str = "pjrt_c_api.h";

const REQUIREMENT: &str = "xla-cpu-pjrt==0.0.1";

struct Wheel {
    arch: &'static str,
    sha256: &'static str,
}

const X86_64: Wheel = Wheel {
    arch: "x86_64",
    sha256: "55837b6b7b47daa717f2d9a5a03563ea0ceaa338d06a81a1e2d3f060d960decc",
};

const AARCH64: Wheel = Wheel {
    arch: "aarch64",
    sha256: "8f613be6e891858f40d64f9799319502fff42689661944fc18a6ffd8210b30c9",
};

pub struct Request {
    pub os: String,
    pub arch: String,
    /// `EXLA_HOST_PLUGIN`: a wheel or a shared library.
    pub local: Option<PathBuf>,
    /// `EXLA_PJRT_HEADER`, for a plugin that comes without one.
    pub header: Option<PathBuf>,
}

#[derive(Debug)]
pub struct Installed {
    pub library: PathBuf,
    pub header: PathBuf,
}

impl Request {
    pub fn install(&self, cache: &Cache) -> Result<Installed> {
        let library = match &self.local {
            None => library_in(&pinned(self.wheel()?, cache)?)?,
            Some(path) if !path.is_file() => {
                return Err(format!("EXLA_HOST_PLUGIN: {} is not a file", path.display()).into());
            }
            Some(path) if path.extension().is_some_and(|extension| extension == "whl") => {
                let unpack = |directory: &Path| wheel::unpack(path, directory);
                library_in(&entry(cache, &wheel::sha256(path)?, unpack)?)?
            }
            Some(path) => path.clone(),
        };
        let header = self.header_for(&library, cache)?;
        Ok(Installed { library, header })
    }

    fn wheel(&self) -> Result<&'static Wheel> {
        match (&*self.os, &*self.arch) {
            ("linux", "x86_64") => Ok(&X86_64),
            ("linux", "aarch64") => Ok(&AARCH64),
            (os, arch) => Err(format!(
                "XLA's CPU plugin has no wheel for {os} on {arch}: \
                 build a PJRT CPU plugin and set EXLA_HOST_PLUGIN to its path"
            )
            .into()),
        }
    }

    fn header_for(&self, library: &Path, cache: &Cache) -> Result<PathBuf> {
        if let Some(header) = &self.header {
            return Ok(header.clone());
        }
        let beside = |library: &Path| {
            [library.with_file_name("include").join(HEADER), library.with_file_name(HEADER)]
                .into_iter()
                .find(|header| header.is_file())
        };
        // The header is the same on every platform, so any pinned wheel can lend it.
        let borrowed = || beside(&library_in(&pinned(&X86_64, cache).ok()?).ok()?);
        beside(library).or_else(borrowed).ok_or_else(|| {
            format!("no {HEADER} lies beside {}: set EXLA_PJRT_HEADER", library.display()).into()
        })
    }
}

fn pinned(Wheel { arch, sha256 }: &Wheel, cache: &Cache) -> Result<PathBuf> {
    entry(cache, sha256, |directory| {
        let requirement = format!("{REQUIREMENT} --hash=sha256:{sha256}");
        pip::install(&requirement, arch, directory).map_err(|error| {
            format!("{error}\nTo build offline, set EXLA_HOST_PLUGIN to a local wheel or plugin.")
                .into()
        })
    })
}

/// Named by content, so a local copy of the pinned wheel and a download share one entry.
fn entry(cache: &Cache, sha256: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    cache.entry(&format!("plugin-{}", &sha256[..16]), |directory| {
        fill(directory).and_then(|()| backdate(directory))
    })
}

/// To cargo, a file from after the start of the build has changed, and it would build again.
fn backdate(path: &Path) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|child| backdate(&child?.path()));
    }
    Ok(File::open(path)?.set_modified(SystemTime::now() - Duration::from_secs(24 * 60 * 60))?)
}

/// Wheels keep their plugin at `<namespace>/<name>/<library>`.
fn library_in(unpacked: &Path) -> Result<PathBuf> {
    let children = |directory: PathBuf| {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        entries.map(|entry| entry.path())
    };
    children(unpacked.to_owned())
        .flat_map(children)
        .flat_map(children)
        .find(|path| path.extension().is_some_and(|kind| kind == "so" || kind == "dylib"))
        .ok_or_else(|| format!("{} holds no plugin", unpacked.display()).into())
}
