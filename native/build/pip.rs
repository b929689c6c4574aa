//! Downloading pinned wheels. pip checks each against its hash, and lays them out as the plugins
//! expect to find their libraries.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::error::Result;

/// Installs into `directory` what the text of a requirements file names, for Linux on `arch`.
pub fn install(requirements: &str, arch: &str, directory: &Path) -> Result<()> {
    let file = directory.join("requirements.txt");
    fs::write(&file, requirements)?;
    let output = pip()?
        .args(["install", "--quiet", "--require-hashes", "--no-deps", "--no-compile"])
        .args(["--only-binary=:all:", "--python-version=3.12"])
        .args((5..=31).map(|glibc| format!("--platform=manylinux_2_{glibc}_{arch}")))
        .arg("--requirement")
        .arg(&file)
        .arg("--target")
        .arg(directory)
        .output()?;
    fs::remove_file(file)?;
    if !output.status.success() {
        let log = String::from_utf8_lossy(&output.stderr);
        return Err(format!("pip could not install XLA:\n{log}").into());
    }
    Ok(())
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
