//! A program's text, on its way to XLA. It uses only the crate's limits, so it fuzzes alone.
//! Every change keeps each line's number, for the sake of XLA's errors.

pub mod feeds;
mod layouts;
mod lexer;
pub mod limits;
mod names;

use std::borrow::Cow;

const BYTECODE_MAGIC: &[u8] = b"ML\xefR";
const LONGEST_QUOTE: usize = 200;

/// Returns what XLA is to compile, or why it cannot be.
pub fn prepare(source: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    limits::check_size(source.len())?;
    if is_bytecode(source) {
        return Ok(source.into());
    }
    let prepared = then(then(names::to_ascii(source), feeds::rewrite), layouts::constrain);
    // Last, because a change can make a tensor of what was none.
    limits::check(&prepared).map_err(|(offset, why)| {
        let line = memchr::memchr_iter(b'\n', &prepared[..offset]).count() + 1;
        format!("{why}{}", quote(source, line).unwrap_or_default())
    })?;
    Ok(prepared)
}

fn then<'a>(text: Cow<'a, [u8]>, change: fn(&[u8]) -> Cow<'_, [u8]>) -> Cow<'a, [u8]> {
    match text {
        Cow::Borrowed(text) => change(text),
        Cow::Owned(text) => change(&text).into_owned().into(),
    }
}

pub fn is_bytecode(source: &[u8]) -> bool {
    source.starts_with(BYTECODE_MAGIC)
}

/// The line that an error of MLIR's is about. MLIR calls the text `-`.
pub fn offending_line(source: &[u8], message: &str) -> Option<String> {
    let digits = |(_, rest): (_, &str)| rest.split(':').next()?.parse().ok();
    let line = ["-:", "\"-\":"].iter().find_map(|mark| digits(message.split_once(mark)?))?;
    quote(source, line).filter(|_| !is_bytecode(source))
}

fn quote(source: &[u8], line: usize) -> Option<String> {
    let text = source.split(|&byte| byte == b'\n').nth(line.checked_sub(1)?)?.trim_ascii();
    let (shown, more) = text.split_at(text.len().min(LONGEST_QUOTE));
    let ellipsis = if more.is_empty() { "" } else { "..." };
    Some(format!("\n  line {line} | {}{ellipsis}", String::from_utf8_lossy(shown)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_no_break_space_hides_no_size() {
        for line in ["tensor\u{a0}<9999999999999999xf32>", "tensor<9999999999999999\u{a0}xf32>"] {
            let why = super::prepare(format!("%\u{e9}\n{line}").as_bytes()).unwrap_err();
            assert_eq!(why, format!("a tensor has over 2^48 elements\n  line 2 | {line}"));
        }
    }
}
