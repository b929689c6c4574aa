//! As much of MLIR's lexer as it takes to tell code from strings and comments.

use std::ops::Range;

/// Yields each string whole and every other byte alone, and skips spaces and comments.
pub struct Lexer<'a> {
    source: &'a [u8],
    position: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a [u8]) -> Self {
        Self { source, position: 0 }
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = (&'a [u8], Range<usize>);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let start = self.position;
            let rest = &self.source[self.position..];
            let (len, significant) = match rest {
                [] => return None,
                [b'/', b'/', ..] => {
                    (memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()), false)
                }
                [b'"', ..] => (string_len(rest), true),
                [byte, ..] => (1, !byte.is_ascii_whitespace()),
            };
            self.position += len;
            if significant {
                return Some((&rest[..len], start..self.position));
            }
        }
    }
}

/// With both quotes. A string that never ends takes all the text, and is XLA's to refuse.
fn string_len(text: &[u8]) -> usize {
    let mut len = 1;
    while let Some(offset) = text.get(len..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if text[len + offset] == b'"' {
            return len + offset + 1;
        }
        len += offset + 2;
    }
    text.len()
}
