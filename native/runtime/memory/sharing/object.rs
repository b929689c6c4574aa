//! A POSIX shared memory object, mapped.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::sync::Once;

use memmap2::{MmapOptions, MmapRaw};
use parking_lot::Mutex;
use rustix::fs::Mode;
use rustix::shm::{self, OFlags};

use crate::error::{Error, Result, require};
use crate::exit;

/// The objects that we made. Those that are left are removed at exit.
static CREATED: Mutex<BTreeSet<OsString>> = Mutex::new(BTreeSet::new());

/// It holds no descriptor, so that many shared buffers do not use them up.
pub struct Object {
    map: MmapRaw,
    name: Name,
}

struct Name {
    text: OsString,
    ours: bool,
}

impl Object {
    pub fn create(data: &[u8], permissions: u32) -> Result<Self> {
        let random = RandomState::new().hash_one(());
        let text = OsString::from(format!("/exla_{}_{random:016x}", std::process::id()));
        let create = || {
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR;
            let mut file = File::from(shm::open(&text, flags, Mode::RUSR)?);
            let name = Name::created(text.clone());
            // Written through the file, where a lack of room is an error and not a signal.
            file.write_all(data)?;
            file.set_permissions(Permissions::from_mode(permissions))?;
            Ok(Self { map: MmapRaw::map_raw(&file)?, name })
        };
        create().map_err(failed("create", &text))
    }

    /// The mapping is writable only if the object's mode says that someone may write.
    pub fn open(name: &[u8]) -> Result<Self> {
        let text = OsStr::from_bytes(name);
        let open = |flags| shm::open(text, flags, Mode::empty()).map(File::from);
        // A pipe of that name would otherwise wait for a writer.
        let read_only =
            OFlags::RDONLY | OFlags::from_bits_retain(rustix::fs::OFlags::NONBLOCK.bits());
        let file = open(read_only).map_err(|error| failed("open", text)(error.into()))?;
        let metadata = file.metadata().map_err(failed("open", text))?;
        require!(
            metadata.is_file() && metadata.len() > 0,
            "the shared memory object {} holds no data",
            text.display()
        );
        let writable = (!metadata.permissions().readonly()).then(|| open(OFlags::RDWR).ok());
        let map = match writable.flatten() {
            Some(file) => MmapRaw::map_raw(&file),
            None => MmapOptions::new().map_raw_read_only(&file),
        };
        Ok(Self {
            map: map.map_err(failed("map", text))?,
            name: Name { text: text.into(), ours: false },
        })
    }

    /// Changes the mode of an object that we made. Any other is its maker's to change.
    pub fn permit(&self, permissions: u32) -> Result<()> {
        let Name { text, ours: true } = &self.name else { return Ok(()) };
        let change = || {
            let file = File::from(shm::open(text, OFlags::RDONLY, Mode::empty())?);
            file.set_permissions(Permissions::from_mode(permissions))
        };
        change().map_err(failed("change the mode of", text))
    }

    pub fn name(&self) -> Vec<u8> {
        self.name.text.as_bytes().into()
    }

    pub fn extent(&self) -> Range<usize> {
        let start = self.map.as_ptr().expose_provenance();
        start..start + self.map.len()
    }
}

fn failed(verb: &str, name: &OsStr) -> impl FnOnce(io::Error) -> Error {
    let action = format!("cannot {verb} the shared memory object {}", name.display());
    |source| Error::Io { action, source }
}

impl Name {
    fn created(text: OsString) -> Self {
        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(|| {
            exit::at_exit(|| CREATED.lock().iter().for_each(|name| _ = shm::unlink(name)))
        });
        CREATED.lock().insert(text.clone());
        Self { text, ours: true }
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        if self.ours {
            let _ = shm::unlink(&self.text);
            CREATED.lock().remove(&self.text);
        }
    }
}
