//! Finds libclang for bindgen, and installs it from conda-forge if there is none.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::cache::{Cache, protect};
use crate::error::Result;

const REMEDY: &str = "install it (apt install libclang-dev, dnf install clang-devel, \
    brew install llvm), set LIBCLANG_PATH, or install micromamba so that the build can fetch it";

pub fn ensure(cache: &Cache) -> Result<()> {
    if clang_sys::load().is_ok() {
        return Ok(());
    }
    // A conda prefix cannot be renamed, so a marker says when it is whole.
    let prefix = cache.path("libclang");
    let marker = prefix.join(".complete");
    if !marker.exists() {
        let _lock = cache.lock("libclang")?;
        if !marker.exists() {
            install(&prefix)?;
            fs::write(marker, "")?;
        }
    }
    protect(&prefix).and_then(|()| protect(&cache.path("libclang.lock")))?;
    // SAFETY: the build script has one thread, so nothing else is reading the environment.
    unsafe { env::set_var("LIBCLANG_PATH", prefix.join("lib")) };
    clang_sys::load().map_err(|error| format!("libclang does not load ({error}): {REMEDY}").into())
}

fn install(prefix: &Path) -> Result<()> {
    let _ = fs::remove_dir_all(prefix);
    let create = |installer| {
        Command::new(installer)
            .args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"])
            .arg("--prefix")
            .arg(prefix)
            .arg("libclang")
            .output()
            .ok()
    };
    match ["micromamba", "mamba", "conda"].into_iter().find_map(create) {
        Some(output) if output.status.success() => Ok(()),
        Some(output) => {
            let log = String::from_utf8_lossy(&output.stderr);
            Err(format!("{log}\nlibclang could not be installed from conda-forge: {REMEDY}").into())
        }
        None => Err(format!("the build needs libclang: {REMEDY}").into()),
    }
}
