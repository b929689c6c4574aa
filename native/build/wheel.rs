//! A wheel of the user's, which is unpacked without pip.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::error::Result;

pub fn unpack(file: &Path, directory: &Path) -> Result<()> {
    let failed = |error| format!("cannot unpack {}: {error}", file.display());
    let mut archive = zip::ZipArchive::new(File::open(file)?).map_err(failed)?;
    archive.extract(directory).map_err(failed)?;
    Ok(())
}

pub fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher, mut block) = (File::open(path)?, Sha256::new(), vec![0; 1 << 20]);
    while let read @ 1.. = file.read(&mut block)? {
        hasher.update(&block[..read]);
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
