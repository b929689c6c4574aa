//! Installs the CPU plugin and generates the PJRT bindings from its header.

#[path = "native/build/bindings.rs"]
mod bindings;
#[path = "native/build/cache.rs"]
mod cache;
#[path = "native/build/error.rs"]
mod error;
#[path = "native/build/libclang.rs"]
mod libclang;
#[path = "native/build/pip.rs"]
mod pip;
#[path = "native/build/plugin.rs"]
mod plugin;
#[path = "native/build/wheel.rs"]
mod wheel;

use std::{env, path::PathBuf, process};

use error::Result;

fn main() {
    if let Err(error) = build() {
        eprintln!("{error}");
        process::exit(1);
    }
}

fn build() -> Result<()> {
    let cache = cache::Cache::locate(setting)?;
    let plugin = plugin::Request {
        os: env::var("CARGO_CFG_TARGET_OS")?,
        arch: env::var("CARGO_CFG_TARGET_ARCH")?,
        local: setting("EXLA_HOST_PLUGIN"),
        header: setting("EXLA_PJRT_HEADER"),
    }
    .install(&cache)?;

    libclang::ensure(&cache)?;
    bindings::generate(&plugin.header, &PathBuf::from(env::var("OUT_DIR")?))?;

    // The VM unloads a NIF with its module, and our threads and XLA's handlers outlive that.
    if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
    // An emptied cache reruns this script, which fills it again.
    println!("cargo::rerun-if-changed={}", plugin.library.display());
    println!("cargo::rerun-if-changed={}", plugin.header.display());
    // Read by the native tests, and by the Mix compiler from cargo's messages.
    println!("cargo::rustc-env=INSTALLED_PLUGIN={}", plugin.library.display());
    Ok(())
}

fn setting(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    cache::setting(name)
}
