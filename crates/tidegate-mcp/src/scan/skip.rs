//! Finding the end of a JSON string, array or object without parsing it.
//!
//! Nearly all of a large message is passed over here, so the work is done on 64 bytes at a time,
//! with one bit for each byte. The speed then hardly depends on what the bytes are.

use wide::u8x16;

const BLOCK: usize = 64;

/// A value that has begun and not yet ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Skip {
    depth: u64,
    in_string: bool,
    /// Whether the last byte was a backslash that escapes the next.
    escaping: bool,
}

impl Skip {
    /// After an opening quote.
    pub const STRING: Self = Self { depth: 0, in_string: true, escaping: false };
    /// After an opening bracket or brace.
    pub const CONTAINER: Self = Self { depth: 1, in_string: false, escaping: false };

    /// How many of `bytes` belong to the value, if it ends among them.
    pub fn end_in(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            if self.in_string && !self.escaping {
                at += memchr::memchr2(b'"', b'\\', &bytes[at..])?;
            }
            let rest = &bytes[at..];
            let Some(block) = rest.first_chunk() else {
                let mut padded = [b' '; BLOCK];
                padded[..rest.len()].copy_from_slice(rest);
                return self.step(&padded, rest.len()).map(|length| at + length);
            };
            if let Some(length) = self.step(block, BLOCK) {
                return Some(at + length);
            }
            at += BLOCK;
        }
    }

    #[inline(always)]
    fn step(&mut self, block: &[u8; BLOCK], length: usize) -> Option<usize> {
        let plain = !self.escaped(mask(block, 0, b'\\'), length);
        let quotes = mask(block, 0, b'"') & plain;
        if self.depth == 0 {
            return (quotes != 0).then(|| quotes.trailing_zeros() as usize + 1);
        }
        if self.in_string && quotes == 0 {
            return None;
        }

        // A running parity of the quotes marks what lies between them.
        let parity = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |bits, by| bits ^ (bits << by));
        let outside = if self.in_string { parity } else { !parity };
        self.in_string = outside >> (BLOCK - 1) == 0;
        // Brackets and braces differ in that one bit.
        let opening = mask(block, 0x20, b'{');
        let mut left = (opening | mask(block, 0x20, b'}')) & outside;
        while left != 0 {
            let at = left.trailing_zeros();
            self.depth = self.depth + 2 * (opening >> at & 1) - 1;
            if self.depth == 0 {
                return Some(at as usize + 1);
            }
            left &= left - 1;
        }
        None
    }

    /// The bytes that follow an odd run of backslashes.
    #[inline(always)]
    fn escaped(&mut self, backslashes: u64, length: usize) -> u64 {
        const EVEN: u128 = u128::MAX / 3;
        let carried = u128::from(self.escaping);
        let runs = u128::from(backslashes) & !carried;
        let starts = runs & !(runs << 1);
        // Adding a run's first bit carries to the byte after it. The run is odd if that byte and
        // the first lie at places of different parity.
        let after_odd = |places: u128| (runs + (starts & places)) & !runs & !places;
        let escaped = carried | after_odd(EVEN) | after_odd(!EVEN);
        self.escaping = escaped >> length & 1 == 1;
        escaped as u64
    }
}

/// One bit for each byte that is `wanted` once the bits of `set` are set, the first byte's lowest.
#[inline(always)]
fn mask(block: &[u8; BLOCK], set: u8, wanted: u8) -> u64 {
    block.as_chunks().0.iter().rev().fold(0, |bits, lanes| {
        let matches = (u8x16::from_array(*lanes) | u8x16::splat(set)).simd_eq(u8x16::splat(wanted));
        bits << 16 | u64::from(matches.to_bitmask())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end_byte_by_byte(mut state: Skip, bytes: &[u8]) -> Option<usize> {
        let last = bytes.iter().position(|byte| {
            let escaped = std::mem::take(&mut state.escaping);
            match byte {
                b'\\' if !escaped => state.escaping = true,
                b'"' if !escaped => state.in_string = !state.in_string,
                b'[' | b'{' if !state.in_string => state.depth += 1,
                b']' | b'}' if !state.in_string => state.depth -= 1,
                _ => {}
            }
            state.depth == 0 && !state.in_string
        });
        last.map(|last| last + 1)
    }

    #[test]
    fn blocks_find_the_same_end_as_a_plain_loop_however_the_bytes_are_cut() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..5_000 {
            let (start, filler) =
                (rng.choice([Skip::STRING, Skip::CONTAINER]).unwrap(), rng.u8(..));
            let byte = |_| match rng.u8(..) < filler {
                true => b'a',
                false => *rng.choice(br#"\\\"[{[}]"#).unwrap(),
            };
            let bytes: Vec<u8> = (0..400).map(byte).collect();
            let (mut state, size) = (start, rng.usize(1..200));
            let found = (bytes.chunks(size).enumerate())
                .find_map(|(index, piece)| Some(index * size + state.end_in(piece)?));
            assert_eq!(found, end_byte_by_byte(start, &bytes), "{}", bytes.escape_ascii());
        }
    }
}
