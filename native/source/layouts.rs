//! Has the custom calls that name no layouts say that their tensors are row-major.
//!
//! Handlers read and write in that order. Left free, XLA may expect a result in another,
//! such as the one that it has chosen for a loop's state, and on a GPU it passes operands in any.
//! Doing this to the text also reaches
//! feeds, and programs that were dumped before.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memmem::find;

use super::lexer::Lexer;
use super::limits::dims;

const CUSTOM_CALL: &[u8] = b"\"stablehlo.custom_call\"";

pub fn constrain(source: &[u8]) -> Cow<'_, [u8]> {
    if find(source, CUSTOM_CALL).is_none() {
        return source.into();
    }
    let mut tokens = Lexer::new(source);
    let mut output = Vec::new();
    let mut copied = 0;
    while tokens.any(|(text, _)| text == CUSTOM_CALL) {
        if let Some((place, layouts)) = missing_layouts(source, &mut tokens) {
            output.extend(&source[copied..place]);
            output.extend(layouts.bytes());
            copied = place;
        }
    }
    output.extend(&source[copied..]);
    output.into()
}

/// Reads the rest of a call in MLIR's generic syntax. Gives the attributes to add, and where.
fn missing_layouts(source: &[u8], tokens: &mut Lexer) -> Option<(usize, String)> {
    let mut attributes = Vec::new();
    let mut place = None;
    until_closed(source, tokens, b":", |text, span| {
        place = place.or((text == b"{").then_some(span.end));
        attributes.extend(text.iter().take(32));
    })?;
    let is_ffi = find(&attributes, b"api_version=4").is_some();
    (is_ffi && find(&attributes, b"result_layouts").is_none()).then_some(())?;

    let operands = ranks(source, tokens)?;
    (tokens.next()?.0 == b"-" && tokens.next()?.0 == b">").then_some(())?;
    let results = ranks(source, tokens)?;
    operands.iter().chain(&results).any(|&rank| rank > 1).then_some(())?;
    let operands = row_major(&operands);
    let results = row_major(&results);
    Some((place?, format!("operand_layouts = [{operands}], result_layouts = [{results}], ")))
}

/// Those of one type, or of several in parentheses. A token's is 0, and a tuple has none.
fn ranks(source: &[u8], tokens: &mut Lexer) -> Option<Vec<usize>> {
    let rank = |kind: &[u8], after: usize| {
        kind.trim_ascii_end().ends_with(b"tensor").then(|| dims(&source[after..]).count())
    };
    let (first, span) = tokens.next()?;
    if first != b"(" {
        let (_, bracket) = tokens.take(b"ensor<".len()).find(|(text, _)| *text == b"<")?;
        return Some(vec![rank(&source[span.start..bracket.start], bracket.end)?]);
    }
    let mut ranks = Vec::new();
    let mut depth = 0;
    until_closed(source, tokens, b")", |text, span| {
        match text {
            b"!" if depth == 0 => ranks.push(Some(0)),
            b"<" if depth == 0 => ranks.push(rank(&source[..span.start], span.end)),
            _ => {}
        }
        depth += i64::from(text == b"<") - i64::from(text == b">");
    })?;
    ranks.into_iter().collect()
}

/// Shows `visit` each token up to the first `end` that is outside any new brackets.
fn until_closed(
    source: &[u8],
    tokens: &mut Lexer,
    end: &[u8],
    mut visit: impl FnMut(&[u8], Range<usize>),
) -> Option<()> {
    let mut depth = 0_usize;
    loop {
        let (text, span) = tokens.next()?;
        match text {
            _ if text == end && depth == 0 => return Some(()),
            b"(" | b"[" | b"{" | b"<" => depth += 1,
            b">" if source[..span.start].ends_with(b"-") => {}
            b")" | b"]" | b"}" | b">" => depth = depth.checked_sub(1)?,
            _ => {}
        }
        visit(text, span);
    }
}

fn row_major(ranks: &[usize]) -> String {
    let layout = |&rank: &usize| {
        let axes: Vec<_> = (0..rank).rev().collect();
        let axes = if rank == 0 { String::new() } else { format!("{axes:?}") };
        format!("dense<{axes}> : tensor<{rank}xindex>")
    };
    ranks.iter().map(layout).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    const CALL: &str =
        r#"%1 = "stablehlo.custom_call"(%a, %t) {api_version = 4 : i32, x = ": )"} : "#;

    fn constrain(source: &str) -> String {
        String::from_utf8(super::constrain(source.as_bytes()).into()).unwrap()
    }

    #[test]
    fn each_operand_and_result_gets_a_layout() {
        let operands = "(tensor<2xcomplex<f32>>, !stablehlo.token)";
        for (results, more) in [
            ("tensor<2x3xf32>", ""),
            ("(tensor<2x3xf32>, tensor<i1>)", ", dense<> : tensor<0xindex>"),
        ] {
            let source = format!("{CALL}{operands} -> {results}");
            let layouts = format!(
                "{{operand_layouts = [dense<[0]> : tensor<1xindex>, dense<> : tensor<0xindex>], \
                 result_layouts = [dense<[1, 0]> : tensor<2xindex>{more}], "
            );
            assert_eq!(constrain(&source), source.replace('{', &layouts));
        }
    }

    #[test]
    fn a_call_without_results_gets_them_too() {
        let constrained = constrain(&format!("{CALL}(tensor<2x3xf32>) -> ()"));
        assert!(constrained.contains("[dense<[1, 0]> : tensor<2xindex>], result_layouts = [], "));
    }

    #[test]
    fn other_calls_are_left_alone() {
        let whole = format!("{CALL}() -> (tensor<2x3xf32>)");
        let others = [
            whole.replace("x =", "result_layouts ="),
            whole.replace("= 4", "= 2"),
            whole.replace("2x3x", "6x"),
            whole.replace("(tensor<2x3xf32>)", "tuple<tensor<2x3xf32>>"),
            whole.replace("(tensor<2x3xf32>)", "(tuple<tensor<2x3xf32>>)"),
            format!("// {whole}"),
        ];
        assert_ne!(constrain(&whole), whole);
        for source in others.into_iter().chain((0..whole.len()).map(|len| whole[..len].into())) {
            assert_eq!(constrain(&source), source);
        }
    }
}
