//! Packed copies, as a kernel on the real plugin is given them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicI32;

use super::*;
use crate::pjrt::Platform;
use crate::pjrt::ffi::{Call, Handler};
use exla_compute::memory::{Fill, Form, Keep, Packed, Wanted};

const SIZE: usize = 4096;

/// What [`Probe`] answers.
const NONE: u8 = 0;
const MADE: u8 = 1;
const KEPT: u8 = 2;

/// Asks for a copy of its operand's first `len` bytes, and checks any that it gets.
struct Probe;

impl Handler for Probe {
    const NAME: &str = "packed_probe";

    fn call(call: &Call) -> Result<()> {
        let ([input], [output]) = call.host_buffers()?;
        let bytes = &input.bytes[..call.integer("len").map_or(SIZE, |len| len as usize)];
        let form = Form([call.integer("form").unwrap_or(0) as usize; 8]);
        let keep = if call.flag("at_once") { Keep::AtOnce } else { Keep::WhenReused };
        let mut answer = KEPT;
        let wanted = Wanted { form, keep, size: bytes.len() };
        let copy =
            crate::handlers::find_run(call).unwrap().packed_copy(bytes, wanted, &mut |copy| {
                copy.copy_from_slice(bytes);
                answer = MADE;
            });
        assert!(copy.as_ref().map_or(answer != MADE, |copy| copy.bytes() == bytes));
        output.bytes[0] = copy.map_or(NONE, |_| answer);
        Ok(())
    }
}

fn client(memory_limit: Option<usize>, packed_limit: usize) -> Result<Arc<Client>> {
    let plugin = env!("INSTALLED_PLUGIN").into();
    let host_devices = Some(1);
    let settings = Settings { plugin, host_devices, memory_limit, packed_limit, ..<_>::default() };
    let client = Client::create(settings)?;
    client.plugin.register::<Probe>(Probe::NAME, Platform::Cpu)?;
    Ok(client)
}

fn unlimited() -> Result<Arc<Client>> {
    client(None, usize::MAX)
}

const X: &str = "tensor<4096xui8>";

fn probe_of(value: &str, config: &str) -> String {
    format!(
        "%answer = stablehlo.custom_call @packed_probe({value}) {{api_version = 4 : i32,
           has_side_effect = true, backend_config = {{{config}}}}} : ({X}) -> tensor<ui8>"
    )
}

fn program(client: &Arc<Client>, body: &str) -> Result<Executable> {
    let source = format!("func.func @main(%x: {X}) -> tensor<ui8> {{ {body} }}");
    compile(client, &source)
}

fn probe(client: &Arc<Client>, config: &str) -> Result<Executable> {
    program(client, &format!("{} return %answer : tensor<ui8>", probe_of("%x", config)))
}

fn run(executable: &Executable, argument: Argument<Shared>, lane: usize) -> Result<u8> {
    // Other tests launch as 1 at the same time.
    static LAUNCH_ID: AtomicI32 = AtomicI32::new(2);
    let launch = executable.prepare(0, vec![vec![argument]])?;
    Ok(launch.execute(lane, LAUNCH_ID.fetch_add(1, SeqCst))?[0][0].read(1)?[0])
}

/// Of that many runs, on one lane and the other in turn.
fn answers<const RUNS: usize>(executable: &Executable, buffer: &Buffer) -> [u8; RUNS] {
    std::array::from_fn(|n| run(executable, Argument::Device(buffer), n % 2).unwrap())
}

fn weights(client: &Arc<Client>) -> Result<Buffer> {
    place(client, &Shared::sevens(8))
}

#[test]
fn a_copy_is_made_on_reuse_or_at_once_for_each_form() -> Result<()> {
    let client = unlimited()?;
    for offset in [0, 8] {
        let buffer = place(&client, &Shared::sevens(offset))?;
        assert_eq!(answers(&probe(&client, "")?, &buffer), [NONE, MADE, KEPT, KEPT]);
        assert_eq!(answers(&probe(&client, "form = 1")?, &buffer), [NONE, MADE]);
        assert_eq!(answers(&probe(&client, "form = 2, at_once = true")?, &buffer), [MADE, KEPT]);
        assert_eq!(client.pool.packed.bytes(), 3 * SIZE);
        drop(buffer);
        assert_eq!(client.pool.packed.bytes(), 0);
    }
    Ok(())
}

#[test]
fn a_loop_reuses_its_argument_even_if_that_is_placed_for_the_one_run() -> Result<()> {
    let client = unlimited()?;
    let body = format!(
        "%zero = stablehlo.constant dense<0> : tensor<ui8>
         %one = stablehlo.constant dense<1> : tensor<ui8>
         %five = stablehlo.constant dense<5> : tensor<ui8>
         %r:3 = stablehlo.while(%n = %zero, %sum = %zero, %w = %x) : tensor<ui8>, tensor<ui8>, {X}
         cond {{
           %more = stablehlo.compare LT, %n, %five : (tensor<ui8>, tensor<ui8>) -> tensor<i1>
           stablehlo.return %more : tensor<i1>
         }} do {{
           {}
           %next = stablehlo.add %n, %one : tensor<ui8>
           %total = stablehlo.add %sum, %answer : tensor<ui8>
           stablehlo.return %next, %total, %w : tensor<ui8>, tensor<ui8>, {X}
         }}
         return %r#1 : tensor<ui8>",
        probe_of("%w", "")
    );
    let looping = program(&client, &body)?;
    let buffer = weights(&client)?;
    let from_host = Argument::Host((**buffer.shape()).clone(), Shared::sevens(8));
    assert_eq!(run(&looping, from_host, 0)?, NONE + MADE + 3 * KEPT);
    assert_eq!(client.pool.packed.bytes(), 0);
    assert_eq!(answers(&looping, &buffer), [NONE + MADE + 3 * KEPT, 5 * KEPT]);
    Ok(())
}

#[test]
fn only_the_whole_of_an_argument_is_copied() -> Result<()> {
    let client = unlimited()?;
    let buffer = weights(&client)?;
    assert_eq!(answers(&probe(&client, "at_once = true, len = 4032")?, &buffer), [NONE; 2]);
    let of_sum = probe_of("%y", "at_once = true");
    let body = format!("%y = stablehlo.add %x, %x : {X} {of_sum} return %answer : tensor<ui8>");
    assert_eq!(answers(&program(&client, &body)?, &buffer), [NONE; 2]);
    Ok(())
}

#[test]
fn a_donated_argument_has_no_copy_and_leaves_none_at_its_address() -> Result<()> {
    let client = unlimited()?;
    let source = format!(
        "func.func @main(%x: {X} {{tf.aliasing_output = 1 : i32}}) -> (tensor<ui8>, {X}) {{
           {} return %answer, %x : tensor<ui8>, {X}
         }}",
        probe_of("%x", "at_once = true")
    );
    let donating = compile(&client, &source)?;
    let probe = probe(&client, "at_once = true")?;
    let from_host = Argument::Host((**weights(&client)?.shape()).clone(), Shared::sevens(8));
    assert_eq!(run(&donating, from_host, 0)?, NONE);
    assert_eq!(answers(&donating, &weights(&client)?), [NONE]);

    let before = weights(&client)?;
    assert_eq!(answers(&probe, &before), [MADE]);
    let address = before.read(1)?.as_ptr();
    settle();
    let after = increment(&client, &before)?;
    assert_eq!((after.read(1)?.as_ptr(), client.pool.packed.bytes()), (address, 0));
    assert_eq!(answers(&probe, &after), [MADE, KEPT]);
    Ok(())
}

#[test]
fn a_pointer_ends_copying_for_good() -> Result<()> {
    let client = unlimited()?;
    let probe = probe(&client, "at_once = true")?;
    for export in [Buffer::local_pointer, |buffer: &Buffer| buffer.ipc_pointer(0o600)] {
        let buffer = weights(&client)?;
        assert_eq!(answers(&probe, &buffer), [MADE]);
        let shape = (**buffer.shape()).clone();
        let pointer = export(&buffer)?;
        // SAFETY: the pointer is a buffer's.
        let imported = unsafe { Buffer::from_pointer(&client.pool, 0, shape, &pointer) }?;
        assert_eq!([&buffer, &imported].map(|buffer| answers(&probe, buffer)), [[NONE; 2]; 2]);
        assert_eq!(client.pool.packed.bytes(), 0);
    }
    Ok(())
}

#[test]
fn a_run_keeps_the_copies_of_a_collected_buffer_but_not_of_a_deallocated_one() -> Result<()> {
    let client = unlimited()?;
    let probe = probe(&client, "at_once = true")?;
    for (deallocate, answer, launch_id) in [(false, KEPT, -1), (true, NONE, -2)] {
        let buffer = weights(&client)?;
        assert_eq!(answers(&probe, &buffer), [MADE]);
        let launch = probe.prepare::<Shared>(0, vec![vec![Argument::Device(&buffer)]])?;
        let _binary = buffer.read(1)?;
        assert!(!deallocate || buffer.deallocate());
        drop(buffer);
        assert_eq!(*launch.execute(0, launch_id)?[0][0].read(1)?, [answer]);
        settle();
        assert_eq!(client.pool.packed.bytes(), 0);
    }
    Ok(())
}

#[test]
fn the_longest_unused_copy_gives_way_to_a_buffer() -> Result<()> {
    // The one byte is for the answer.
    let client = client(Some(4 * SIZE + 1), usize::MAX)?;
    let probe = probe(&client, "")?;
    let old = weights(&client)?;
    let new = weights(&client)?;
    assert_eq!([&new, &old].map(|buffer| answers(&probe, buffer)), [[NONE, MADE]; 2]);
    assert_eq!(answers(&probe, &new), [KEPT]);
    let third = weights(&client)?;
    assert_eq!([&old, &new].map(|buffer| answers(&probe, buffer)), [[NONE], [KEPT]]);
    drop(third);
    assert_eq!(answers(&probe, &old), [MADE]);
    Ok(())
}

#[test]
fn a_copy_leaves_room_for_the_results_and_keeps_to_its_own_limit() -> Result<()> {
    for (memory_limit, packed_limit, answer) in [
        (Some(2 * SIZE + 1), SIZE, MADE),
        (Some(2 * SIZE), SIZE, NONE),
        (None, SIZE - 1, NONE),
        (None, 0, NONE),
    ] {
        let client = client(memory_limit, packed_limit)?;
        assert_eq!(answers(&probe(&client, "at_once = true")?, &weights(&client)?), [answer]);
    }
    Ok(())
}

fn ask(buffer: &Buffer, size: usize, fill: Fill) -> Option<Arc<Packed>> {
    let wanted = Wanted { form: Form([0; 8]), keep: Keep::AtOnce, size };
    buffer.slot.copies.get(&buffer.pool.packed, || usize::MAX, wanted, fill)
}

#[test]
fn a_copy_of_any_size_is_aligned_and_starts_as_zeros() -> Result<()> {
    let buffer = weights(&unlimited()?)?;
    for size in [0, 1, 65_535, 65_537, 3 << 20] {
        let copy = ask(&buffer, size, &mut |_| {}).unwrap();
        assert!(copy.bytes().as_ptr().addr().is_multiple_of(64) && copy.bytes() == vec![0; size]);
    }
    Ok(())
}

#[test]
fn nobody_waits_for_a_copy_that_is_being_filled() -> Result<()> {
    let client = unlimited()?;
    let buffer = weights(&client)?;
    let copy = ask(&buffer, SIZE, &mut |bytes| {
        assert!(ask(&buffer, SIZE, &mut |_| unreachable!()).is_none());
        assert!(buffer.deallocate());
        bytes.fill(1);
    });
    assert_eq!((copy.unwrap().bytes(), client.pool.packed.bytes()), (&[1; SIZE][..], 0));
    Ok(())
}

#[test]
fn a_copy_that_cannot_be_made_takes_no_room() -> Result<()> {
    let client = unlimited()?;
    let buffer = weights(&client)?;
    assert!(ask(&buffer, 1 << 60, &mut |_| unreachable!()).is_none());
    assert!(catch_unwind(AssertUnwindSafe(|| ask(&buffer, SIZE, &mut |_| panic!()))).is_err());
    assert_eq!(client.pool.packed.bytes(), 0);
    assert!(ask(&buffer, SIZE, &mut |_| {}).is_some());
    Ok(())
}
