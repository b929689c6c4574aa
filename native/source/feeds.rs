//! Turns `stablehlo.infeed` and `stablehlo.outfeed` into calls of our handlers.
//!
//! MLIR has only its generic syntax for the two, in which an operation is a string followed by its
//! operands in parentheses, perhaps `<{properties}>`, and perhaps `{attributes}`. The name and the
//! properties are replaced.

use std::borrow::Cow;
use std::iter::Peekable;

use super::lexer::Lexer;

pub const INFEED: &str = "exla_host_infeed";
pub const OUTFEED: &str = "exla_host_outfeed";

pub fn rewrite(source: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memmem::find(source, b"feed\"").is_none() {
        return source.into();
    }
    let mut tokens = Lexer::new(source).peekable();
    let mut output = Vec::new();
    let mut copied = 0;
    while let Some((text, name)) = tokens.next() {
        let target = match text {
            b"\"stablehlo.infeed\"" => INFEED,
            b"\"stablehlo.outfeed\"" => OUTFEED,
            _ => continue,
        };
        let Some(operands_end) = operands(&mut tokens) else { continue };
        let end = properties(&mut tokens).unwrap_or(operands_end);

        output.extend(&source[copied..name.start]);
        output.extend(b"\"stablehlo.custom_call\"");
        output.extend(&source[name.end..operands_end]);
        let properties = format!(
            " <{{call_target_name = \"{target}\", api_version = 4 : i32, \
             has_side_effect = true, backend_config = {{}}}}>"
        );
        output.extend(properties.bytes());
        output.extend(source[operands_end..end].iter().filter(|&&byte| byte == b'\n'));
        copied = end;
    }
    output.extend(&source[copied..]);
    output.into()
}

/// Where the operands end. A named location is also a string and a parenthesis, but has no `%`.
fn operands(tokens: &mut Peekable<Lexer>) -> Option<usize> {
    tokens.next_if(|(text, _)| *text == b"(")?;
    tokens.next_if(|(text, _)| *text == b"%")?;
    tokens.find(|(text, _)| *text == b")").map(|(_, span)| span.end)
}

fn properties(tokens: &mut Peekable<Lexer>) -> Option<usize> {
    tokens.next_if(|(text, _)| *text == b"<")?;
    let mut depth = 0;
    tokens.find(|(text, _)| {
        depth += i64::from(*text == b"{") - i64::from(*text == b"}");
        depth <= 0
    })?;
    tokens.next_if(|(text, _)| *text == b">").map(|(_, span)| span.end)
}

#[cfg(test)]
mod tests {
    fn rewrite(source: &str) -> String {
        String::from_utf8(super::rewrite(source.as_bytes()).into()).unwrap()
    }

    #[test]
    fn only_operations_are_rewritten() {
        for source in [
            r#"// "stablehlo.infeed"(%token)"#,
            r#"{note = "\"stablehlo.infeed\"(%token)"}"#,
            r#"{a = "\\", b = "stablehlo.infeed"}"#,
            r#"loc("stablehlo.infeed"("file.py":1:2))"#,
            r#"loc("stablehlo.outfeed"(#loc3))"#,
        ] {
            assert_eq!(rewrite(source), source);
        }
    }

    #[test]
    fn properties_go_and_lines_stay() {
        let source =
            "{url = \"a://b\"} \"stablehlo.infeed\" // )\n(%t) <{a = \"}>\",\nb = {}}> {c} : ()";
        let rewritten = rewrite(source);
        assert!(rewritten.contains("\"stablehlo.custom_call\" // )\n(%t) <{call_target_name"));
        assert!(rewritten.ends_with("backend_config = {}}>\n {c} : ()"));
    }

    #[test]
    fn text_that_is_cut_off_anywhere_keeps_its_lines() {
        let source =
            "\"a\\\"\" \"stablehlo.outfeed\"(%a,\n%t) <{x = \"\\\\\"\n}> // \"stablehlo.infeed\"";
        for cut in (0..=source.len()).map(|len| &source[..len]) {
            assert_eq!(rewrite(cut).matches('\n').count(), cut.matches('\n').count(), "{cut}");
        }
    }
}
