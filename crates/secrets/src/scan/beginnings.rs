//! Finds the places in a text at which one of many four-byte beginnings may stand.

const PAIRS: usize = 1 << 15;
const HASH_WORDS: usize = 1 << 10;
/// So many places are ruled out to a branch: nearly all of a text has no hit.
const BLOCK: usize = 30;

pub(super) struct Beginnings {
    /// For two bytes without their high bits, bit `n` says that some beginning has them at offset `n`.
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
        let (mut pairs, mut hashes) = (Box::new([0; PAIRS]), Box::new([0; HASH_WORDS]));
        for beginning in all {
            beginning.array_windows().enumerate().for_each(|(offset, pair)| pairs[place_of(pair)] |= 1 << offset);
            let (word, bit) = bit_of(&beginning);
            hashes[word] |= bit;
        }
        Self { pairs, hashes }
    }

    pub(super) fn find(&self, text: &[u8]) -> Option<usize> {
        let by_hash =
            |text: &[u8]| text.array_windows().map(bit_of).position(|(word, bit)| self.hashes[word] & bit != 0);
        let mut clear = 0;
        while let Some(block) = text[clear..].first_chunk::<{ BLOCK + 3 }>() {
            let (mut offsets, mut seen) = (0u32, 0);
            // Shift-and: bit `n` is set while the last `n + 1` pairs could begin one.
            for pair in block.array_windows() {
                offsets = (offsets * 2 + 1) & u32::from(self.pairs[place_of(pair)]);
                seen |= offsets;
            }
            if let Some(offset) = (seen & 4 != 0).then(|| by_hash(block)).flatten() {
                return Some(clear + offset);
            }
            clear += BLOCK;
        }
        by_hash(&text[clear..]).map(|offset| clear + offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_beginning_is_found_at_every_place() {
        let beginnings = Beginnings::new([*b"sk-a", *b"\xc3\xa9t\xc3"].into_iter());
        for (place, beginning) in (0..100).flat_map(|place| [(place, &b"sk-a"[..]), (place, b"\xc3\xa9t\xc3")]) {
            for after in [0, 1, 40] {
                assert_eq!(beginnings.find(&[&vec![b' '; place], beginning, &vec![b' '; after]].concat()), Some(place));
            }
        }
        assert_eq!(beginnings.find(&b"sk- k-a ".repeat(20)), None);
    }
}
