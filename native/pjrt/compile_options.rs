//! The parts of XLA's `CompileOptionsProto` that we set.
//! `debug_options` is left out, because setting it replaces all of XLA's defaults.

use std::collections::BTreeMap;

use prost::Message;

use super::Plugin;
use super::environment::KNOWN_VERSIONS;

#[derive(Clone, Debug)]
pub struct CompileOptions {
    pub replicas: usize,
    pub partitions: usize,
    /// The plugin's id of each device, replica by replica. Without any, the
    /// executable is portable: each run names its device.
    pub devices: Vec<i32>,
    /// The driver's number of the GPU to compile for. XLA would take the first.
    pub ordinal: Option<i32>,
    pub overrides: Vec<(String, XlaOption)>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum XlaOption {
    #[prost(string, tag = "1")]
    String(String),
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(int64, tag = "3")]
    Int(i64),
    #[prost(double, tag = "4")]
    Float(f64),
}

impl CompileOptions {
    /// The overrides for a GPU on which nothing can be timed. XLA's one guess at how to tile a product
    /// does not suit every shape, so products are left to cuBLAS. And only timing hands a fused
    /// convolution to cuDNN, so none is fused.
    pub fn untuned(plugin: &Plugin) -> Vec<(String, XlaOption)> {
        let mut overrides = vec![
            ("xla_gpu_autotune_level".into(), XlaOption::Int(0)),
            ("xla_gpu_enable_triton_gemm".into(), XlaOption::Bool(false)),
        ];
        if (95..=*KNOWN_VERSIONS.end()).contains(&plugin.api_version().1) {
            overrides
                .push(("xla_gpu_experimental_enable_conv_fusion".into(), XlaOption::Bool(false)));
        }
        overrides
    }

    /// Encoded options with more overrides. Messages that follow each other are merged.
    #[allow(dead_code, reason = "only `exla_compiler` uses it")]
    pub fn extend_encoded(encoded: &[u8], more: &[(String, XlaOption)]) -> Vec<u8> {
        [encoded, &Options { overrides: wrap(more), ..Options::default() }.encode_to_vec()].concat()
    }

    pub fn encode(&self) -> Vec<u8> {
        let portable = self.devices.is_empty();
        let devices_of = |partition| Partition {
            replicas: self.devices[partition..].iter().step_by(self.partitions).copied().collect(),
        };
        let assignment = (!portable).then(|| Assignment {
            replica_count: self.replicas as i32,
            partition_count: self.partitions as i32,
            partitions: (0..self.partitions).map(devices_of).collect(),
        });
        let build = Build {
            device_ordinal: self.ordinal.map_or(-1, i64::from),
            replicas: self.replicas as i64,
            partitions: self.partitions as i64,
            spmd: self.partitions > 1,
            assignment,
            shardy: self.partitions > 1,
        };
        Options { build: Some(build), portable, overrides: wrap(&self.overrides) }.encode_to_vec()
    }
}

fn wrap(overrides: &[(String, XlaOption)]) -> BTreeMap<String, Override> {
    overrides.iter().cloned().map(|(name, value)| (name, Override { value: Some(value) })).collect()
}

#[derive(Message)]
struct Options {
    #[prost(message, tag = "3")]
    build: Option<Build>,
    #[prost(bool, tag = "4")]
    portable: bool,
    #[prost(btree_map = "string, message", tag = "7")]
    overrides: BTreeMap<String, Override>,
}

#[derive(Message)]
struct Build {
    #[prost(int64, tag = "1")]
    device_ordinal: i64,
    #[prost(int64, tag = "4")]
    replicas: i64,
    #[prost(int64, tag = "5")]
    partitions: i64,
    #[prost(bool, tag = "6")]
    spmd: bool,
    #[prost(message, tag = "9")]
    assignment: Option<Assignment>,
    #[prost(bool, tag = "19")]
    shardy: bool,
}

#[derive(Message)]
struct Assignment {
    #[prost(int32, tag = "1")]
    replica_count: i32,
    #[prost(int32, tag = "2")]
    partition_count: i32,
    #[prost(message, repeated, tag = "3")]
    partitions: Vec<Partition>,
}

#[derive(Message)]
struct Partition {
    #[prost(int32, repeated, tag = "1")]
    replicas: Vec<i32>,
}

#[derive(Message, PartialEq)]
struct Override {
    #[prost(oneof = "XlaOption", tags = "1, 2, 3, 4")]
    value: Option<XlaOption>,
}
