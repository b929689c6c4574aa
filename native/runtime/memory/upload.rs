//! Filling a buffer piece by piece, from a caller's chunks or from a file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::{AlignedBytes, Buffer, Need, Pool, Promise, Stage, Storage};
use crate::error::{Code, Error, Result, require};
use crate::pjrt::{self, Platform, Shape};
use crate::runtime::engine::Lane;

/// How much of a file is on the host at a time.
const FILE_CHUNK: usize = 16 << 20;

pub struct Upload {
    sink: Sink,
    written: usize,
    promise: Arc<Promise>,
    /// It counts against the limit from the start.
    buffer: Buffer,
}

enum Sink {
    Plugin(pjrt::Upload),
    /// The host's own buffer, or elements that have to be unpacked first.
    Host(AlignedBytes),
}

impl Sink {
    fn host(shape: &Shape) -> Result<Self> {
        AlignedBytes::new(shape.bytes()).map(Self::Host)
    }

    fn chunked(lane: Lane, shape: &Shape) -> Result<Self> {
        if lane.engine.on_host || shape.dtype().is_sub_byte() || shape.bytes() == 0 {
            return Self::host(shape);
        }
        // Any other device may keep its arrays in tiles.
        let is_dense = lane.client().platform != Platform::Other;
        let space = lane.pjrt().own_memory().filter(|_| is_dense).ok_or_else(|| {
            Code::UNIMPLEMENTED.error("transfer", "this plugin cannot take a buffer in chunks")
        })?;
        pjrt::Upload::begin(lane.client(), space, shape).map(Self::Plugin)
    }
}

impl Upload {
    pub fn begin(pool: &Arc<Pool>, device: usize, shape: Shape) -> Result<Self> {
        Self::with(pool, device, shape, Sink::chunked)
    }

    fn with(
        pool: &Arc<Pool>,
        device: usize,
        shape: Shape,
        sink: fn(Lane, &Shape) -> Result<Sink>,
    ) -> Result<Self> {
        pool.check_device(device)?;
        let mut reservation = pool.reserve(Need::fresh(shape.bytes()))?;
        let sink = sink(pool.engine()?.lane(device, 0), &shape)?;
        let promise = Arc::<Promise>::default();
        let buffer =
            Buffer::new(&mut reservation, device, shape.into(), Storage::promised(promise.clone()));
        Ok(Self { sink, written: 0, promise, buffer })
    }

    pub fn write(&mut self, chunk: &[u8]) -> Result<()> {
        let shape = self.buffer.shape();
        let end = self.written + chunk.len();
        require!(
            end <= shape.bytes(),
            "{shape} takes {} bytes, but the chunks have {end} or more",
            shape.bytes()
        );
        self.buffer.pool.check_running()?;
        match &mut self.sink {
            Sink::Host(bytes) => bytes[self.written..end].copy_from_slice(chunk),
            Sink::Plugin(_) if chunk.is_empty() => {}
            Sink::Plugin(upload) => upload.write(chunk)?,
        }
        self.written = end;
        Ok(())
    }

    pub fn finish(self) -> Result<Buffer> {
        let Self { sink, written, promise, buffer } = self;
        let shape = buffer.shape();
        let engine = buffer.pool.engine()?;
        require!(
            written == shape.bytes(),
            "{shape} takes {} bytes, but the chunks have {written}",
            shape.bytes()
        );
        let lane = engine.lane(buffer.device(), 0);
        let filled = match sink {
            Sink::Plugin(upload) => upload.finish(),
            Sink::Host(bytes) if engine.on_host && !shape.dtype().is_sub_byte() => {
                pjrt::Buffer::adopt(lane.client(), lane.pjrt(), shape, bytes)
            }
            Sink::Host(bytes) => Storage::buffer_with(lane, shape, &bytes),
        };
        buffer.slot.storage().map_err(|gone| gone.error("transfer"))?.fulfil(lane, filled?);
        promise.advance(Stage::Settled);
        Ok(buffer)
    }
}

impl Buffer {
    pub fn from_file(
        pool: &Arc<Pool>,
        device: usize,
        shape: Shape,
        path: &Path,
        offset: u64,
    ) -> Result<Self> {
        let name = path.display();
        let size = shape.bytes();
        let failed = |source| Error::Io { action: format!("cannot read {name}"), source };
        // Opening a pipe would wait for a writer, so the kind of file is checked first.
        let metadata = path.metadata().map_err(failed)?;
        require!(metadata.is_file(), "{name} is not a regular file");
        let found = metadata.len().saturating_sub(offset);
        require!(
            size as u64 <= found,
            "{shape} takes {size} bytes, but {name} has {found} from offset {offset}"
        );
        let file = File::open(path).map_err(failed)?;

        let mut upload =
            Upload::with(pool, device, shape, |lane, shape| match Sink::chunked(lane, shape) {
                Err(error) if error.code() == Code::UNIMPLEMENTED => Sink::host(shape),
                sink => sink,
            })?;
        if let Sink::Host(bytes) = &mut upload.sink {
            file.read_exact_at(bytes, offset).map_err(failed)?;
            upload.written = size;
        } else {
            let mut block = AlignedBytes::new(FILE_CHUNK.min(size))?;
            for start in (0..size).step_by(FILE_CHUNK) {
                let chunk = &mut block[..FILE_CHUNK.min(size - start)];
                file.read_exact_at(chunk, offset + start as u64).map_err(failed)?;
                upload.write(chunk)?;
            }
        }
        upload.finish()
    }
}
