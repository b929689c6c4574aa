//! Tests of the installer.

#![allow(dead_code, reason = "it shares these modules with the build script")]

#[path = "../build/cache.rs"]
mod cache;
#[path = "../build/error.rs"]
mod error;
#[path = "../build/pip.rs"]
mod pip;
#[path = "../build/plugin.rs"]
mod plugin;
#[path = "../build/wheel.rs"]
mod wheel;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{fs, thread, time::Duration};

use cache::Cache;
use error::Result;
use plugin::Request;
use tempfile::tempdir;

fn on_macos(local: Option<PathBuf>) -> Request {
    Request { os: "macos".into(), arch: "aarch64".into(), local, header: None }
}

fn write_wheel(path: &Path, files: &[(&str, &str)]) -> Result<()> {
    let mut archive = zip::ZipWriter::new(fs::File::create(path)?);
    for (name, contents) in files {
        archive.start_file(*name, zip::write::SimpleFileOptions::default())?;
        archive.write_all(contents.as_bytes())?;
    }
    archive.finish()?;
    Ok(())
}

#[test]
fn racing_builds_fill_an_entry_once_and_see_it_whole() -> Result<()> {
    let root = tempdir()?;
    let fills = AtomicUsize::new(0);
    let build = || {
        let entry = Cache::new(root.path().into()).entry("entry", |directory| {
            fills.fetch_add(1, SeqCst);
            thread::sleep(Duration::from_millis(50));
            Ok(fs::write(directory.join("file"), "whole")?)
        });
        assert_eq!(fs::read(entry.unwrap().join("file")).unwrap(), b"whole");
    };
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(build))));
    assert_eq!(fills.into_inner(), 1);
    Ok(())
}

#[test]
fn only_its_owner_can_write_to_an_entry_also_an_earlier_one() -> Result<()> {
    let root = tempdir()?;
    let open = |path: &Path| fs::set_permissions(path, fs::Permissions::from_mode(0o777));
    let fill = |directory: &Path| {
        let file = directory.join("plugin");
        Ok(fs::write(&file, "").and_then(|()| open(&file))?)
    };
    for _time in ["new", "earlier"] {
        let entry = Cache::new(root.path().into()).entry("entry", fill)?;
        for path in [entry.join("plugin"), entry] {
            assert_eq!(path.metadata()?.permissions().mode() & 0o022, 0);
            open(&path)?;
        }
    }
    Ok(())
}

#[test]
fn a_failed_or_killed_build_leaves_no_entry() -> Result<()> {
    let root = tempdir()?;
    let cache = Cache::new(root.path().into());
    assert!(cache.entry("entry", |_| Err("offline".into())).is_err());
    assert!(!cache.path("entry").exists());

    fs::create_dir_all(cache.path("entry.partial/leftover"))?;
    assert_eq!(fs::read_dir(cache.entry("entry", |_| Ok(()))?)?.count(), 0);
    Ok(())
}

#[test]
fn a_wheel_is_installed_only_with_its_own_checksum() -> Result<()> {
    let root = tempdir()?;
    let file = root.path().join("tiny-1-py3-none-manylinux_2_27_aarch64.whl");
    let files = [
        ("plugins/tiny/tiny.so", "code"),
        ("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n"),
        ("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\n"),
        ("tiny-1.dist-info/RECORD", ""),
    ];
    write_wheel(&file, &files)?;
    let install = |sha256: &str| {
        let source = format!("--no-index\n--find-links {}", root.path().display());
        pip::install(&format!("{source}\ntiny==1 --hash=sha256:{sha256}"), "aarch64", root.path())
    };
    let sha256 = wheel::sha256(&file)?;
    let library = root.path().join("plugins/tiny/tiny.so");

    let error = install(&"0".repeat(64)).unwrap_err().to_string();
    assert!(error.contains(&sha256) && !library.exists(), "{error}");
    install(&sha256)?;
    assert_eq!(fs::read(library)?, b"code");
    Ok(())
}

#[test]
fn a_platform_without_a_wheel_is_told_the_setting() -> Result<()> {
    let root = tempdir()?;
    let error = on_macos(None).install(&Cache::new(root.path().into())).unwrap_err().to_string();
    assert!(error.contains("no wheel for macos") && error.contains("EXLA_HOST_PLUGIN"), "{error}");
    Ok(())
}

#[test]
fn a_local_wheel_or_library_needs_no_download() -> Result<()> {
    let root = tempdir()?;
    let cache = Cache::new(root.path().join("cache"));
    let file = root.path().join("local.whl");
    write_wheel(
        &file,
        &[("plugins/cpu/cpu.dylib", "code"), ("plugins/cpu/include/pjrt_c_api.h", "")],
    )?;

    let unpacked = on_macos(Some(file)).install(&cache)?;
    assert_eq!(fs::read(&unpacked.library)?, b"code");

    let direct = on_macos(Some(unpacked.library.clone())).install(&cache)?;
    assert_eq!((direct.library, direct.header), (unpacked.library, unpacked.header));

    let missing = on_macos(Some(root.path().join("absent.so"))).install(&cache);
    assert!(missing.unwrap_err().to_string().contains("absent.so is not a file"));
    Ok(())
}
