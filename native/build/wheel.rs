//! Downloading, checking and unpacking a Python wheel.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use crate::Result;

pub struct Wheel {
    pub requirement: &'static str,
    pub platform: &'static str,
    pub sha256: &'static str,
}

impl Wheel {
    /// Downloads the wheel and unpacks it into `directory`.
    pub fn fetch(&self, directory: &Path) -> Result<()> {
        let downloads = tempfile::tempdir_in(directory)?;
        let file = self.download(downloads.path())?;
        self.verify(&file)?;
        unpack(&file, directory)
    }

    pub fn verify(&self, file: &Path) -> Result<()> {
        let (found, pinned) = (sha256(file)?, self.sha256);
        if found != pinned {
            let name = self.requirement;
            return Err(format!("{name} has the SHA-256 {found}, not the pinned {pinned}").into());
        }
        Ok(())
    }

    fn download(&self, directory: &Path) -> Result<PathBuf> {
        let output = pip()?
            .args(["download", "--quiet", "--no-deps", "--only-binary=:all:"])
            .args(["--python-version=3.12", "--platform", self.platform])
            .arg("--dest")
            .arg(directory)
            .arg(self.requirement)
            .output()?;
        match fs::read_dir(directory)?.next() {
            Some(entry) if output.status.success() => Ok(entry?.path()),
            _ => {
                let (name, log) = (self.requirement, String::from_utf8_lossy(&output.stderr));
                Err(format!("pip could not download {name}:\n{log}").into())
            }
        }
    }
}

pub fn unpack(file: &Path, directory: &Path) -> Result<()> {
    let failed = |error| format!("cannot unpack {}: {error}", file.display());
    let mut archive = zip::ZipArchive::new(File::open(file)?).map_err(failed)?;
    archive.extract(directory).map_err(failed)?;
    // To cargo, a file from after the start of the build has changed, and it would build again.
    let earlier = SystemTime::now() - Duration::from_secs(24 * 60 * 60);
    for index in 0..archive.len() {
        if let Some(name) = archive.by_index(index)?.enclosed_name() {
            File::open(directory.join(name))?.set_modified(earlier)?;
        }
    }
    Ok(())
}

pub fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher, mut block) = (File::open(path)?, Sha256::new(), vec![0; 1 << 20]);
    while let read @ 1.. = file.read(&mut block)? {
        hasher.update(&block[..read]);
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

fn pip() -> Result<Command> {
    let command = |words: &[&str]| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]);
        command
    };
    let works = |words: &&[&str]| {
        let mut probe = command(words);
        probe.arg("--version").stdout(Stdio::null()).stderr(Stdio::null());
        probe.status().is_ok_and(|status| status.success())
    };
    [&["python3", "-m", "pip"][..], &["pip3"], &["pip"]]
        .into_iter()
        .find(works)
        .map(command)
        .ok_or_else(|| "XLA is downloaded with pip, which is not installed".into())
}
