//! SHA-256, since a release that has been moved may not be able to load OTP's `:crypto`.

use rustler::{Binary, Env};
use sha2::{Digest, Sha256};

use super::binary;

#[rustler::nif(schedule = "DirtyIo")]
fn sha256<'a>(env: Env<'a>, parts: Vec<Binary>) -> Binary<'a> {
    let hasher =
        parts.iter().fold(Sha256::new(), |hasher, part| hasher.chain_update(part.as_slice()));
    binary::copy_of(env, &hasher.finalize())
}
