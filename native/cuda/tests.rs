//! The order of our calls, against a mock of the driver whose device memory is the host's.

use std::cell::RefCell;

use super::*;

const ALLOCATION: Range<usize> = 0x1000..0x3000;

thread_local! {
    static CALLS: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) };
}

fn calls() -> String {
    CALLS.take().join(" ")
}

macro_rules! mock {
    ($($name:ident($($argument:ident: $type:ty),*) $body:block)*) => {
        Driver {$($name: {
            #[allow(unused_unsafe)]
            unsafe extern "C" fn $name($($argument: $type),*) -> Status {
                CALLS.with_borrow_mut(|calls| calls.push(stringify!($name)));
                // SAFETY: the tests pass what the real driver requires.
                unsafe { $body }
            }
            $name
        },)*}
    };
}

static MOCK: Driver = mock! {
    error_name(_status: Status, name: *mut *const c_char) { *name = c"INVALID".as_ptr(); 0 }
    device(device: *mut c_int, ordinal: c_int) { *device = ordinal; 0 }
    attribute(value: *mut c_int, _attribute: c_int, _device: c_int) { *value = 9; 0 }
    query(_stream: Handle) { 0 }
    retain_context(_context: *mut Handle, _device: c_int) { 0 }
    release_context(_device: c_int) { 0 }
    push_context(_context: Handle) { 0 }
    pop_context(_context: *mut Handle) { 0 }
    to_host(to: *mut u8, from: usize, len: usize, _stream: Handle) { to.copy_from(from as _, len); 0 }
    to_device(to: usize, from: *const u8, len: usize, _stream: Handle) { from.copy_to(to as _, len); 0 }
    synchronize(_stream: Handle) { 0 }
    allocation(start: *mut usize, size: *mut usize, address: usize) {
        (*start, *size) = (ALLOCATION.start, ALLOCATION.len());
        Status::from(!ALLOCATION.contains(&address))
    }
    allocate(start: *mut usize, _len: usize) { *start = ALLOCATION.start; 0 }
    free(_start: usize) { 0 }
    copy(_to: usize, _from: usize, _len: usize) { 0 }
    export(handle: *mut IpcHandle, start: usize) { (*handle).0.fill(7); Status::from(start != ALLOCATION.start) }
    open(start: *mut usize, handle: IpcHandle, _flags: c_uint) { *start = ALLOCATION.start; Status::from(handle.0 != [7; 64]) }
    close(_start: usize) { 0 }
};

#[test]
fn a_copy_is_over_when_it_returns() -> Result<()> {
    let (stream, mut device, mut back) = (Stream(&MOCK, 1), [0_u8; 3], [0; 3]);
    // SAFETY: the device's memory is as long as both copies.
    unsafe {
        stream.write(device.as_mut_ptr() as usize, &[1, 2, 3])?;
        stream.read(device.as_ptr() as usize, &mut back)?;
    }
    assert_eq!((back, &*calls()), ([1, 2, 3], "to_device synchronize to_host synchronize"));
    Ok(())
}

#[test]
fn a_handle_is_of_a_finished_copy_that_is_freed_and_closed_once() -> Result<()> {
    // SAFETY: the mock copies nothing.
    let exported = unsafe { Gpu(&MOCK, 0).export(0x9000..0x9100) }?;
    assert_eq!(Gpu(&MOCK, 0).open(exported.handle)?.start, exported.extent.start);
    drop(exported);
    let calls = calls();
    let steps = calls.split(' ').filter(|call| *call != "device" && !call.ends_with("context"));
    assert!(steps.eq(["allocate", "copy", "synchronize", "export", "open", "close", "free"]));
    Ok(())
}

#[test]
fn a_bad_handle_is_an_error_that_leaves_no_context_behind() {
    let error = Gpu(&MOCK, 0).open(IpcHandle([0; _])).err().unwrap();
    assert_eq!(error.to_string(), "unable to get pointer for IPC handle: INVALID");
    assert!(calls().contains("retain_context push_context open pop_context release_context"));
}
