//! Whether a range of addresses can be read, by the kernel's list of this process's mappings.

use std::ops::Range;

pub fn covers(maps: &str, wanted: &Range<usize>) -> bool {
    let extend =
        |reach, range: Range<usize>| if range.contains(&reach) { range.end } else { reach };
    !wanted.is_empty() && maps.lines().filter_map(readable).fold(wanted.start, extend) >= wanted.end
}

/// A line is `start-end permissions ...`. The kernel's own pages cannot all be read, whatever it says.
fn readable(line: &str) -> Option<Range<usize>> {
    let (range, rest) = line.split_once(' ')?;
    let (start, end) = range.split_once('-')?;
    let number = |hex| usize::from_str_radix(hex, 16).ok();
    (rest.starts_with('r') && !rest.contains("[v")).then_some(number(start)?..number(end)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_may_span_mappings_but_no_gap() {
        let maps = "1000-2000 rw-p\n2000-3000 r--p\n3000-4000 ---p\n5000-6000 rw-p\n";
        assert!(covers(maps, &(0x1800..0x3000)));
        for wanted in [0..0x1001, 0x2800..0x3001, 0x4800..0x5800, 0x5800..0x6001] {
            assert!(!covers(maps, &wanted), "{wanted:x?}");
        }
    }
}
