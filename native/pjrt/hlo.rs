//! The parts of XLA's `HloModuleProto` that we read.

use prost::Message;

use crate::error::{Code, Result};

/// The `PrimitiveType` of a tuple.
pub const TUPLE: i32 = 13;

#[derive(Message)]
struct ModuleWithConfig {
    #[prost(message, tag = "1")]
    module: Option<Module>,
}

#[derive(Message)]
pub struct Module {
    #[prost(message, repeated, tag = "3")]
    pub computations: Vec<Computation>,
    #[prost(message, required, tag = "4")]
    pub entry: Entry,
    #[prost(int64, tag = "6")]
    pub entry_id: i64,
    #[prost(message, required, tag = "8")]
    pub aliasing: Aliasing,
}

impl Module {
    pub fn parse(format: &str, bytes: &[u8]) -> Result<Self> {
        let module = match format {
            "hlo" => Self::decode(bytes).ok(),
            "hlo_with_config" => ModuleWithConfig::decode(bytes).ok().and_then(|both| both.module),
            _ => None,
        };
        module.ok_or_else(|| {
            Code::INTERNAL.error(
                "PJRT_Executable_OptimizedProgram",
                format!("cannot read a program in the format {format:?}"),
            )
        })
    }
}

#[derive(Message)]
pub struct Computation {
    #[prost(message, repeated, tag = "2")]
    pub instructions: Vec<Instruction>,
    #[prost(int64, tag = "5")]
    pub id: i64,
}

#[derive(Message)]
pub struct Instruction {
    #[prost(string, tag = "2")]
    pub opcode: String,
    #[prost(string, tag = "11")]
    pub fusion_kind: String,
    #[prost(bytes, tag = "28")]
    pub custom_call_target: Vec<u8>,
    #[prost(bool, tag = "65")]
    pub custom_call_has_side_effect: bool,
}

#[derive(Message)]
pub struct Entry {
    #[prost(message, repeated, tag = "1")]
    pub parameters: Vec<ShapeProto>,
    #[prost(message, required, tag = "2")]
    pub result: ShapeProto,
}

#[derive(Message)]
pub struct ShapeProto {
    #[prost(int32, tag = "2")]
    pub element: i32,
    #[prost(int64, repeated, tag = "3")]
    pub dims: Vec<i64>,
    #[prost(message, repeated, tag = "4")]
    pub members: Vec<ShapeProto>,
    #[prost(message, required, tag = "5")]
    pub layout: Layout,
    #[prost(bool, repeated, tag = "6")]
    pub dynamic: Vec<bool>,
}

#[derive(Message)]
pub struct Layout {
    #[prost(int64, repeated, tag = "1")]
    pub minor_to_major: Vec<i64>,
}

#[derive(Message)]
pub struct Aliasing {
    #[prost(message, repeated, tag = "1")]
    pub aliases: Vec<Alias>,
}

#[derive(Message)]
pub struct Alias {
    #[prost(int64, tag = "2")]
    pub parameter: i64,
}
