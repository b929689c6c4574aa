//! Sub-byte elements. Elixir packs them from the high bits down; PJRT transfers a byte for each.

pub fn unpack(packed: &[u8], bits: usize, elements: &mut [u8]) {
    for (group, byte) in elements.chunks_mut(8 / bits).zip(packed) {
        for (index, element) in group.iter_mut().enumerate() {
            *element = byte << (index * bits) >> (8 - bits);
        }
    }
}

/// Packs in place, and returns how many bytes the result takes.
pub fn pack(elements: &mut [u8], bits: usize) -> usize {
    let per_byte = 8 / bits;
    let len = elements.len().div_ceil(per_byte);
    for byte in 0..len {
        let group = elements[byte * per_byte..].iter().take(per_byte).enumerate();
        elements[byte] =
            group.map(|(index, element)| element << (8 - bits) >> (index * bits)).sum();
    }
    len
}

/// Converts to or from the order inside a program, which packs from the low bits up.
pub fn reverse(packed: &mut [u8], bits: usize) {
    if bits < 8 {
        packed.iter_mut().for_each(|byte| *byte = byte.rotate_left(4));
    }
    if bits < 4 {
        packed.iter_mut().for_each(|byte| *byte = (*byte & 0x33) << 2 | (*byte & 0xcc) >> 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_element_takes_the_high_bits() {
        let mut elements = [0; 5];
        unpack(&[0b1101_0010, 0b0100_0000], 2, &mut elements);
        assert_eq!(elements, [3, 1, 0, 2, 1]);
        assert_eq!(pack(&mut elements, 2), 2);
        assert_eq!(elements[..2], [0b1101_0010, 0b0100_0000]);
    }

    #[test]
    fn sign_extension_is_dropped() {
        let mut elements = [0xff, 0x02, 0xf8];
        assert_eq!(pack(&mut elements, 4), 2);
        assert_eq!(elements[..2], [0xf2, 0x80]);
    }
}
