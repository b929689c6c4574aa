//! The reader of the kernel's list of mappings.

#![no_main]
#![allow(dead_code)]

#[path = "../../os/linux/maps.rs"]
mod maps;

libfuzzer_sys::fuzz_target!(|input: (usize, usize, &str)| {
    let (start, end, list) = input;
    // Whatever covers a range covers its ends.
    if maps::covers(list, &(start..end)) {
        assert!(maps::covers(list, &(start..start + 1)) && maps::covers(list, &(end - 1..end)));
    }
});
