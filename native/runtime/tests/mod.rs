//! The facts about the CPU plugin that the runtime relies on, tried on the real one.

mod packed;
mod system;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::memory::AlignedBytes;
use super::*;
use crate::error::{Code, Error, Result};
use crate::pjrt::{HostMemory, Shape};

const INCREMENT_IN_PLACE: &str = "
func.func @main(%x: tensor<4096xui8> {tf.aliasing_output = 0 : i32}) -> tensor<4096xui8> {
  %one = stablehlo.constant dense<1> : tensor<4096xui8>
  %sum = stablehlo.add %x, %one : tensor<4096xui8>
  return %sum : tensor<4096xui8>
}";

/// Stands in for a binary: immutable, shared, and aligned or not by its offset.
#[derive(Clone)]
struct Shared(Arc<(AlignedBytes, DropFlag)>, usize);

struct DropFlag(Arc<AtomicBool>);

impl Drop for DropFlag {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Shared {
    fn sevens(offset: usize) -> Self {
        let bytes = AlignedBytes::copy_of(&vec![7; 4096 + offset]).unwrap();
        Self(Arc::new((bytes, DropFlag(Arc::default()))), offset)
    }
}

impl Deref for Shared {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0.0[self.1..]
    }
}

// SAFETY: the bytes sit behind an `Arc`, which neither moves nor writes them.
unsafe impl HostMemory for Shared {
    fn exclusive(&mut self) -> Option<*mut u8> {
        None
    }
}

impl HostData for Shared {
    type Pinned = Self;

    fn pin(&self) -> Option<Self> {
        Some(self.clone())
    }
}

fn client() -> Result<Arc<Client>> {
    let plugin = env!("INSTALLED_PLUGIN").into();
    Client::create(Settings { plugin, host_devices: Some(1), ..Default::default() })
}

fn place(client: &Arc<Client>, data: &Shared) -> Result<Buffer> {
    Buffer::place(&client.pool, 0, Shape::new(exla_compute::DType::U8, &[4096])?, data)
}

fn compile(client: &Arc<Client>, source: &str) -> Result<Executable> {
    let program = Program {
        source: source.into(),
        replicas: 1,
        partitions: 1,
        xla_options: vec![],
        device: None,
    };
    Executable::compile(client, program, &Patience::ENDLESS)
}

fn increment(client: &Arc<Client>, buffer: &Buffer) -> Result<Buffer> {
    increment_on_lane(client, buffer, 0)
}

fn increment_on_lane(client: &Arc<Client>, buffer: &Buffer, lane: usize) -> Result<Buffer> {
    let executable = compile(client, INCREMENT_IN_PLACE)?;
    let launch = executable.prepare::<Shared>(0, vec![vec![Argument::Device(buffer)]])?;
    Ok(launch.execute(lane, 1)?.remove(0).remove(0))
}

#[test]
fn only_aligned_memory_is_shared() -> Result<()> {
    let client = client()?;
    for (offset, shared) in [(0, true), (8, false), (32, false), (64, true)] {
        let data = Shared::sevens(offset);
        let buffer = place(&client, &data)?;
        let contents = buffer.read(usize::MAX)?;
        assert_eq!(*contents, *data);
        assert_eq!((buffer.is_zero_copy()?, contents.as_ptr() == data.as_ptr()), (shared, shared));
    }
    Ok(())
}

#[test]
fn shared_memory_lives_as_long_as_its_buffer() -> Result<()> {
    let data = Shared::sevens(0);
    let dropped = data.0.1.0.clone();
    let buffer = place(&client()?, &data)?;
    drop(data);
    settle();
    assert!(!dropped.load(SeqCst));
    drop(buffer);
    settle();
    assert!(dropped.load(SeqCst));
    Ok(())
}

#[test]
fn a_donation_reuses_memory_that_nobody_else_sees() -> Result<()> {
    let client = client()?;
    let input = place(&client, &Shared::sevens(8))?;
    let address = input.read(1)?.as_ptr();
    settle();
    let output = increment(&client, &input)?.read(usize::MAX)?;
    assert!(input.gone().is_some());
    assert_eq!((output.as_ptr(), &*output), (address, &[8; 4096][..]));
    Ok(())
}

#[test]
fn a_donation_leaves_what_was_read_or_shared_unchanged() -> Result<()> {
    let client = client()?;
    for offset in [0, 8] {
        let input = place(&client, &Shared::sevens(offset))?;
        let before = input.read(usize::MAX)?;
        assert_eq!(*increment(&client, &input)?.read(usize::MAX)?, [8; 4096]);
        assert_eq!(*before, [7; 4096]);
        assert!(input.gone().is_some());
    }
    Ok(())
}

#[test]
fn another_lane_sees_the_same_memory_and_never_writes_it() -> Result<()> {
    let client = client()?;
    let data = Shared::sevens(0);
    let input = place(&client, &data)?;
    let engine = client.pool.engine()?;
    let storage = input.slot.storage().ok().unwrap();
    // SAFETY: it is the buffer's shape, and the storage outlives the view.
    let view = unsafe { storage.view(engine.lane(0, 1), input.shape()) }?.unwrap();
    assert_eq!(view.host_bytes()?.unwrap().as_ptr(), data.as_ptr());
    assert_eq!(*increment_on_lane(&client, &input, 1)?.read(usize::MAX)?, [8; 4096]);
    assert_eq!(*data, [7; 4096]);
    Ok(())
}

#[test]
fn the_signature_names_parameters_results_and_donations() -> Result<()> {
    let loaded = compile(&client()?, INCREMENT_IN_PLACE)?.loaded()?;
    let signature = &loaded.pjrt.signature;
    assert_eq!(signature.parameters[0].to_string(), "u8[4096]");
    assert_eq!((&signature.results, &signature.donated), (&signature.parameters, &vec![0]));
    Ok(())
}

#[test]
fn errors_keep_their_status_code() -> Result<()> {
    let Err(Error::Xla { operation, code, .. }) = compile(&client()?, "func.func @main(") else {
        panic!("the program should not parse");
    };
    assert_eq!((operation, code), ("PJRT_Client_Compile", Code(2)));
    Ok(())
}

#[test]
fn a_pointer_keeps_its_memory_beyond_the_first_buffer() -> Result<()> {
    let client = client()?;
    for export in [Buffer::local_pointer, |buffer: &Buffer| buffer.ipc_pointer(0o600)] {
        let first = place(&client, &Shared::sevens(0))?;
        // SAFETY: the pointer is a buffer's.
        let second = unsafe {
            Buffer::from_pointer(&client.pool, 0, (**first.shape()).clone(), &export(&first)?)
        }?;
        drop(first);
        settle();
        assert_eq!(*increment(&client, &second)?.read(usize::MAX)?, [8; 4096]);
    }
    Ok(())
}

/// The Elixir tests check the results in depth. This gives a memory checker each kernel to watch.
#[test]
fn each_kernel_fills_its_results() -> Result<()> {
    let client = client()?;
    let m = "tensor<70x70xf32>";
    let v = "tensor<70xf32>";
    let axes = "lhs_batch = array<i64>, rhs_batch = array<i64>, \
        lhs_contract = array<i64: 1>, rhs_contract = array<i64: 0>";
    for (target, operands, results, config) in [
        ("exla_matmul", &[m, m][..], &[m][..], axes),
        ("exla_matvec", &[m, v], &[v], "axis = 1"),
        ("exla_sort", &[m], &[m], ""),
        ("exla_top_k", &[m], &["tensor<70x3xi32>"], ""),
        ("exla_scan", &[m], &[m], "axis = 0, operation = \"sum\""),
        ("exla_softmax", &[m], &[m], ""),
        ("qr_cpu_custom_call_f32", &[m], &[m, m], ""),
        ("eigh_cpu_custom_call_f32", &[m], &[v, m], ""),
        ("exla_svd", &[m], &[m, v, m], ""),
        ("exla_lu", &[m], &[m, m, m], ""),
    ] {
        let names = operands.iter().map(|&kind| if kind == m { "%m" } else { "%v" });
        let names = names.collect::<Vec<_>>().join(", ");
        let count = results.len();
        let first = results[0];
        let operands = operands.join(", ");
        let results = results.join(", ");
        let source = format!(
            "func.func @main() -> {first} {{
               %m = stablehlo.iota dim = 1 : {m}
               %v = stablehlo.iota dim = 0 : {v}
               %r:{count} = stablehlo.custom_call @{target}({names})
                 {{api_version = 4 : i32, backend_config = {{{config}}}}} : ({operands}) -> ({results})
               return %r#0 : {first}
             }}"
        );
        let launch = compile(&client, &source)?.prepare::<Shared>(0, vec![vec![]])?;
        let bytes = launch.execute(0, 1)?[0][0].read(usize::MAX)?;
        let numbers: Vec<f32> =
            bytes.as_chunks().0.iter().map(|&x| f32::from_ne_bytes(x)).collect();
        assert!(numbers.iter().all(|x| x.is_finite()) && bytes.iter().any(|&x| x != 0), "{target}");
    }
    Ok(())
}

#[test]
fn a_plugin_knows_that_its_file_has_been_replaced() -> Result<()> {
    let plugin = client()?.plugin;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("plugin");
    std::os::unix::fs::symlink(env!("INSTALLED_PLUGIN"), &path).unwrap();
    assert!(plugin.is_at(&path));
    std::fs::remove_file(&path).and_then(|()| std::fs::write(&path, "newer")).unwrap();
    assert!(!plugin.is_at(&path));
    Ok(())
}
