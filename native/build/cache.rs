//! The download cache, which several builds may fill at once.

use std::env;
use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::error::Result;

/// An environment variable that holds a path.
pub fn setting(name: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(name)?).ok()
}

pub struct Cache {
    root: PathBuf,
}

impl Cache {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    /// The cache that the environment names, as `setting` reads it.
    pub fn locate(setting: impl Fn(&str) -> Option<PathBuf>) -> Result<Self> {
        setting("XLA_CACHE_DIR")
            .or_else(|| Some(setting("XDG_CACHE_HOME")?.join("exla")))
            .or_else(|| Some(env::home_dir()?.join(".cache/exla")))
            .map(Self::new)
            .ok_or_else(|| "there is no home directory to keep XLA in: set XLA_CACHE_DIR".into())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Returns the directory `name`, which `fill` builds if it is absent.
    /// It appears whole, by rename, or not at all.
    pub fn entry(&self, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let path = self.path(name);
        if !path.exists() {
            let _lock = self.lock(name)?;
            if !path.exists() {
                // Under the lock, whatever is here was left by a build that was killed.
                let staging = self.path(&format!("{name}.partial"));
                let _ = fs::remove_dir_all(&staging);
                DirBuilder::new().mode(0o755).create(&staging)?;
                if let Err(error) = fill(&staging) {
                    let _ = fs::remove_dir_all(&staging);
                    return Err(error);
                }
                protect(&staging)?;
                fs::rename(&staging, &path)?;
            }
        }
        // Also for what an earlier version has installed.
        protect(&path).and_then(|()| protect(&self.path(&format!("{name}.lock"))))?;
        Ok(path)
    }

    /// Waits for other builds working on `name`. The lock goes with the file, or the process.
    pub fn lock(&self, name: &str) -> Result<File> {
        let lock = || {
            DirBuilder::new().recursive(true).mode(0o755).create(&self.root)?;
            let file = File::create(self.path(&format!("{name}.lock")))?;
            file.lock().map(|()| file)
        };
        lock().map_err(|error| {
            let root = self.root.display();
            format!("cannot write to {root} ({error}): set XLA_CACHE_DIR to another directory")
                .into()
        })
    }
}

/// Takes away the right of the group and of others to write to a file, or to anything in a directory.
pub fn protect(path: &Path) -> Result<()> {
    let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
    let mode = metadata.permissions().mode();
    if mode & 0o022 != 0 && !metadata.is_symlink() {
        fs::set_permissions(path, Permissions::from_mode(mode & !0o022)).map_err(|error| {
            format!(
                "other users can write to {}, and that cannot be changed: {error}",
                path.display()
            )
        })?;
    }
    if metadata.is_dir() {
        fs::read_dir(path)?.try_for_each(|child| protect(&child?.path()))?;
    }
    Ok(())
}
