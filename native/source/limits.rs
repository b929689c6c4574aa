//! What XLA would crash on, or spend hours on, is refused here in one pass.

use super::lexer::Lexer;
use crate::limits::{BYTES, ELEMENTS, NESTING, OPERATIONS, RANK};

pub fn check_size(bytes: usize) -> Result<(), String> {
    (bytes <= BYTES).then_some(()).ok_or_else(|| {
        format!("the program has {bytes} bytes, and the limit is {BYTES}: pass data as arguments")
    })
}

/// An error comes with its offset in the text.
pub fn check(source: &[u8]) -> Result<(), (usize, String)> {
    let mut depth = 0_usize;
    let mut operations = 0;
    let mut in_result = false;
    for (token, span) in Lexer::new(source) {
        let refuse = |why| Err((span.start, why));
        match token[0] {
            b'(' | b'[' | b'{' | b'<' => depth += 1,
            b'>' if source[..span.start].ends_with(b"-") => {}
            b')' | b']' | b'}' | b'>' => depth = depth.saturating_sub(1),
            b'=' if in_result => operations += 1,
            _ => {}
        }
        in_result = token == b"%" || in_result && !b"=()<>{}[]\"".contains(&token[0]);
        if depth > NESTING {
            return refuse(format!("the program nests brackets over {NESTING} deep"));
        }
        if operations > OPERATIONS {
            return refuse(format!("the program has over {OPERATIONS} operations"));
        }
        if token == b"<" && source[..span.start].trim_ascii_end().ends_with(b"tensor") {
            check_dims(dims(&source[span.end..])).or_else(refuse)?;
        }
    }
    Ok(())
}

/// The sizes at the start of `2x?x3xf32`, where one that is dynamic counts as 1.
pub(super) fn dims(text: &[u8]) -> impl Iterator<Item = u64> {
    let mut bytes = Lexer::new(text).map(|(token, _)| token[0]);
    std::iter::from_fn(move || {
        let mut size = None;
        loop {
            size = match bytes.next()? {
                digit @ b'0'..=b'9' => Some(
                    size.unwrap_or(0_u64).saturating_mul(10).saturating_add((digit - b'0').into()),
                ),
                b'?' => Some(1),
                b'x' => return size,
                _ => return None,
            }
        }
    })
}

fn check_dims(dims: impl Iterator<Item = u64>) -> Result<(), String> {
    // A zero does not excuse the other dimensions: XLA multiplies them too.
    let grow = |(rank, count): (usize, u64), dim: u64| (rank + 1, count.saturating_mul(dim.max(1)));
    match dims.take(RANK + 1).fold((0, 1), grow) {
        (rank, _) if rank > RANK => Err(format!("a tensor has over {RANK} dimensions")),
        (_, count) if count > ELEMENTS => Err("a tensor has over 2^48 elements".into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_however_they_are_spaced() {
        for text in
            ["tensor<4294967296x4294967296xf32>", "tensor <0 x? x// \n99999999999999999999999xi1>"]
        {
            assert!(check(text.as_bytes()).unwrap_err().1.contains("2^48 elements"), "{text}");
        }
        assert_eq!(
            check(b"\"tensor<9999999999999999xf32>\" tensor<16777216x16777216xf32>"),
            Ok(())
        );
    }

    #[test]
    fn only_open_brackets_are_nesting() {
        assert_eq!(check("(<a>) -> [{}] ".repeat(NESTING).as_bytes()), Ok(()));
        assert_eq!(check("( -> ".repeat(NESTING + 1).as_bytes()).unwrap_err().0, 5 * NESTING);
    }
}
