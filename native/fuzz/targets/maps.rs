//! The reader of the kernel's list of mappings.

#![no_main]
#![allow(dead_code)]

#[path = "../../error.rs"]
mod error;
#[path = "../../runtime/memory/sharing/mapped.rs"]
mod mapped;

libfuzzer_sys::fuzz_target!(|input: (usize, usize, &str)| {
    let (start, end, maps) = input;
    // Whatever covers a range covers its ends.
    if mapped::covers(maps, &(start..end)) {
        assert!(mapped::covers(maps, &(start..start + 1)) && mapped::covers(maps, &(end - 1..end)));
    }
});
