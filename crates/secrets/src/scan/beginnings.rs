//! Finds the places in a text at which one of many four-byte beginnings may stand.

const PAIRS: usize = 1 << 15;
const HASH_WORDS: usize = 1 << 10;
/// So many places are ruled out to a branch: nearly all of a text has no hit.
const BLOCK: usize = 58;

pub(super) struct Beginnings {
    /// For two bytes without their high bits, bit `2 - n` says that no beginning has them at offset `n`.
    pairs: Box<[u8; PAIRS]>,
    /// One bit for the hash of each beginning. It is slower to ask, and rules out more.
    hashes: Box<[u64; HASH_WORDS]>,
}

fn place_of(pair: &[u8; 2]) -> usize {
    usize::from(u16::from_le_bytes(*pair) & 0x7f7f)
}

fn bit_of(beginning: &[u8; 4]) -> (usize, u64) {
    let hash = u32::from_le_bytes(*beginning).wrapping_mul(0x9e37_79b1) >> 16;
    (hash as usize / 64, 1 << (hash % 64))
}

impl Beginnings {
    pub(super) fn new(all: impl Iterator<Item = [u8; 4]>) -> Self {
        let (mut pairs, mut hashes) = (Box::new([0b111; PAIRS]), Box::new([0; HASH_WORDS]));
        for beginning in all {
            beginning
                .array_windows()
                .enumerate()
                .for_each(|(offset, pair)| pairs[place_of(pair)] &= !(0b100 >> offset));
            let (word, bit) = bit_of(&beginning);
            hashes[word] |= bit;
        }
        Self { pairs, hashes }
    }

    pub(super) fn find(&self, text: &[u8]) -> Option<usize> {
        let has_hash = |beginning: &[u8; 4]| {
            let (word, bit) = bit_of(beginning);
            self.hashes[word] & bit != 0
        };
        let mut clear = 0;
        while let Some(block) = text[clear..].first_chunk::<{ BLOCK + 3 }>() {
            // Shift-or: bit `n + 2` is set if one of its three pairs rules place `n` out. No lookup waits for another.
            let of_pair = |at: usize| u64::from(self.pairs[place_of(&[block[at], block[at + 1]])]);
            let of_four = |at| of_pair(at) | of_pair(at + 1) << 1 | of_pair(at + 2) << 2 | of_pair(at + 3) << 3;
            let ruled_out = (0..(BLOCK + 2) / 4).fold(0, |all, step| all | of_four(4 * step) << (4 * step));
            let mut left = !ruled_out >> 2 & ((1 << BLOCK) - 1);
            while left != 0 {
                let offset = left.trailing_zeros() as usize;
                if block[offset..].first_chunk().is_some_and(has_hash) {
                    return Some(clear + offset);
                }
                left &= left - 1;
            }
            clear += BLOCK;
        }
        text[clear..].array_windows().position(has_hash).map(|offset| clear + offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_beginning_is_found_at_every_place() {
        let beginnings = Beginnings::new([*b"sk-a", *b"\xc3\xa9t\xc3"].into_iter());
        for (place, beginning) in (0..200).flat_map(|place| [(place, &b"sk-a"[..]), (place, b"\xc3\xa9t\xc3")]) {
            for after in [0, 1, 70] {
                assert_eq!(beginnings.find(&[&vec![b' '; place], beginning, &vec![b' '; after]].concat()), Some(place));
            }
        }
        assert_eq!(beginnings.find(&b"sk- k-a ".repeat(20)), None);
    }
}
