//! The lexer and all that is built on it: limits, names, feeds, and the line of an error.

#![no_main]
#![allow(dead_code)]

#[path = "../../limits.rs"]
mod limits;
#[path = "../../source/mod.rs"]
mod source;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let lines = |text: &[u8]| memchr::memchr_iter(b'\n', text).count();
    source::offending_line(data, &String::from_utf8_lossy(data));
    if let Ok(prepared) = source::prepare(data) {
        assert_eq!(lines(&prepared), lines(data));
        // What XLA is given is within the limits too.
        assert!(source::is_bytecode(data) || source::limits::check(&prepared).is_ok());
    }
});
