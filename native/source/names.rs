//! MLIR has only ASCII outside strings and comments. People also name values in their own language.

use std::borrow::Cow;

use super::lexer::Lexer;

const NO_BREAK_SPACE: &[u8] = "\u{a0}".as_bytes();

/// Spells each other byte out, so that different names stay different.
pub fn to_ascii(source: &[u8]) -> Cow<'_, [u8]> {
    if source.is_ascii() {
        return source.into();
    }
    let mut output = Vec::with_capacity(source.len());
    let mut copied = 0;
    for (token, span) in Lexer::new(source) {
        if !token[0].is_ascii() && span.start >= copied {
            output.extend(&source[copied..span.start]);
            if source[span.start..].starts_with(NO_BREAK_SPACE) {
                output.push(b' ');
                copied = span.start + NO_BREAK_SPACE.len();
            } else {
                output.extend(format!("_${:02X}", token[0]).bytes());
                copied = span.end;
            }
        }
    }
    output.extend(&source[copied..]);
    output.into()
}
