//! `exla_install NAME PINS...`: makes sure that the download cache has the entry `NAME`, with the
//! wheels that the files `PINS` list, and prints its path. It is how Mix gets an accelerator's plugin.
//! As part of the build script, a change of `XLA_TARGET` would compile the NIF again.

mod cache;
mod error;
mod pip;

use std::process::ExitCode;
use std::{env, fs};

use cache::Cache;
use error::Result;

fn main() -> ExitCode {
    install()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn install() -> Result<()> {
    let mut arguments = env::args().skip(1);
    let name = arguments.next().ok_or("usage: exla_install NAME PINS...")?;
    let entry = Cache::locate(cache::setting)?.entry(&name, |directory| {
        eprintln!("Downloading XLA ({name}) with pip");
        let pins: Vec<_> = arguments.map(fs::read_to_string).collect::<std::io::Result<_>>()?;
        pip::install(&pins.join("\n"), env::consts::ARCH, directory)
    })?;
    print!("{}", entry.display());
    Ok(())
}
