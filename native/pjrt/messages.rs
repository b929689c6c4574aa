//! What the VM and `exla_compiler` say to each other, over a socket.

use std::io::{self, Read, Write};

use prost::{Message, Oneof};

use super::MemoryAnalysis;

/// The operation that the plugin's refusal of a program is reported under.
pub const COMPILE: &str = "PJRT_Client_Compile";

/// Compile a program, on a client like the VM's.
#[derive(Clone, Message)]
pub struct Request {
    #[prost(bytes, tag = "1")]
    pub plugin: Vec<u8>,
    #[prost(string, tag = "2")]
    pub flags: String,
    #[prost(message, required, tag = "3")]
    pub client: ClientKind,
    /// The custom calls that the VM is known to have handlers for.
    #[prost(string, repeated, tag = "4")]
    pub targets: Vec<String>,
    /// The VM's working directory, from which XLA's options may name a path.
    #[prost(bytes, tag = "5")]
    pub directory: Vec<u8>,
    #[prost(bytes, tag = "6")]
    pub source: Vec<u8>,
    #[prost(bytes, tag = "7")]
    pub options: Vec<u8>,
    /// With these there is no client, and the program is only analysed.
    #[prost(message, optional, tag = "8")]
    pub absent: Option<AbsentGpus>,
}

#[derive(Clone, Message)]
pub struct AbsentGpus {
    /// The text of a `GpuTargetConfigProto`.
    #[prost(string, tag = "1")]
    pub description: String,
    #[prost(uint64, tag = "2")]
    pub count: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct ClientKind {
    #[prost(int64, optional, tag = "1")]
    pub cpu_devices: Option<i64>,
    #[prost(uint64, tag = "2")]
    pub threads: u64,
    #[prost(bool, tag = "3")]
    pub is_gpu: bool,
}

/// Each request gets two: an empty one when it has been read, and then its outcome.
#[derive(Message)]
pub struct Reply {
    /// `None` if the process has survived the program, but has nothing to show for it.
    #[prost(oneof = "Outcome", tags = "1, 2, 3")]
    pub outcome: Option<Outcome>,
}

#[derive(Oneof)]
pub enum Outcome {
    #[prost(bytes, tag = "1")]
    Serialized(Vec<u8>),
    #[prost(message, tag = "2")]
    Refused(Refusal),
    #[prost(message, tag = "3")]
    Analysed(MemoryAnalysis),
}

#[derive(Message)]
pub struct Refusal {
    #[prost(uint32, tag = "1")]
    pub code: u32,
    #[prost(string, tag = "2")]
    pub message: String,
}

pub fn send(mut socket: impl Write, message: &impl Message) -> io::Result<()> {
    let mut frame = (message.encoded_len() as u64).to_le_bytes().to_vec();
    message.encode(&mut frame)?;
    socket.write_all(&frame)
}

pub fn receive<M: Message + Default>(mut socket: impl Read) -> io::Result<M> {
    let mut length = [0; 8];
    socket.read_exact(&mut length)?;
    let mut bytes = vec![0; u64::from_le_bytes(length) as usize];
    socket.read_exact(&mut bytes)?;
    Ok(M::decode(&*bytes)?)
}
