//! Picking a few members out of JSON that comes in pieces, in constant memory.
//!
//! serde_json would need each document whole, and would check and unescape every string. This skips
//! a string at the speed of `memchr`, and checks nothing: judging the JSON is the server's job.
//! Arrays are transparent, and whatever is outside all objects is ignored. So one scanner reads a
//! single document, an array of them, NDJSON and server-sent events.

use memchr::memchr;

/// The start of a string is kept up to this length, which is more than any model's name.
pub(crate) const KEPT: usize = 256;
/// The names of members are remembered down to this depth.
const DEEPEST: usize = 4;

/// Is told what a [`Scanner`] finds. A `Name` is what it makes of a member's name.
#[allow(unused_variables)]
pub(crate) trait Visitor {
    type Name: Copy + Default;

    fn name(text: &[u8]) -> Self::Name;

    /// A piece of a string, still escaped. It may turn out to be a member's name.
    fn piece(&mut self, bytes: &[u8]) {}

    /// The string whose pieces have just been given was a member's name.
    fn was_name(&mut self) {}

    /// It was a value, which began with `start`. `outer` are the names that lead to its object.
    fn string(&mut self, outer: Option<&[Self::Name]>, name: Self::Name, start: &[u8]) {}

    /// The whole part of a number that is not negative.
    fn number(&mut self, outer: Option<&[Self::Name]>, name: Self::Name, value: u64);

    /// An object that is in no other has ended.
    fn document(&mut self);
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Between,
    /// With whether the last piece ended in a backslash that escapes the next byte.
    InString(bool),
    /// What follows says whether the string was a name.
    AfterString,
    InNumber(u64),
    /// The sign, fraction or exponent of a number.
    InRestOfNumber,
}

#[derive(Default)]
pub(crate) struct Scanner<N> {
    state: State,
    /// The objects that are open.
    depth: usize,
    outer: [N; DEEPEST],
    name: N,
    start: Vec<u8>,
}

impl<N: Copy + Default> Scanner<N> {
    /// Whether every object that has begun has ended.
    pub fn is_outside(&self) -> bool {
        self.depth == 0
    }

    /// `None` below the depth to which names are kept.
    fn outer(&self) -> Option<&[N]> {
        self.outer.get(1..self.depth)
    }

    pub fn feed<V: Visitor<Name = N>>(&mut self, mut bytes: &[u8], visitor: &mut V) {
        while let Some((&byte, rest)) = bytes.split_first() {
            bytes = match (self.state, byte) {
                _ if self.depth == 0 => {
                    let Some(at) = memchr(b'{', bytes) else { return };
                    (self.depth, self.name) = (1, N::default());
                    &bytes[at + 1..]
                }
                (State::InString(is_escaped), _) => self.string(bytes, is_escaped, visitor),
                (State::AfterString, b' ' | b'\t' | b'\r' | b'\n') => rest,
                (State::AfterString, b':') => {
                    (self.name, self.state) = (V::name(&self.start), State::Between);
                    visitor.was_name();
                    rest
                }
                (State::AfterString, _) => {
                    visitor.string(self.outer(), self.name, &self.start);
                    self.state = State::Between;
                    bytes
                }
                (State::InNumber(so_far), b'0'..=b'9') => {
                    let value = so_far.saturating_mul(10).saturating_add((byte - b'0').into());
                    self.state = State::InNumber(value);
                    rest
                }
                (State::InNumber(value), _) => {
                    visitor.number(self.outer(), self.name, value);
                    self.state = State::InRestOfNumber;
                    bytes
                }
                (State::InRestOfNumber, _) => {
                    let is_in_it =
                        |byte: &u8| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
                    let Some(end) = bytes.iter().position(|byte| !is_in_it(byte)) else { return };
                    self.state = State::Between;
                    &bytes[end..]
                }
                (State::Between, _) => {
                    self.punctuation(byte, visitor);
                    rest
                }
            };
        }
    }

    fn punctuation(&mut self, byte: u8, visitor: &mut impl Visitor) {
        match byte {
            b'"' => {
                self.start.clear();
                self.state = State::InString(false);
            }
            b'0'..=b'9' => self.state = State::InNumber((byte - b'0').into()),
            b'-' => self.state = State::InRestOfNumber,
            b'{' => {
                let name = std::mem::take(&mut self.name);
                self.outer.get_mut(self.depth).into_iter().for_each(|outer| *outer = name);
                self.depth += 1;
            }
            b'}' => {
                self.depth -= 1;
                // The next object of an array is under the same name.
                self.name = self.outer.get(self.depth).copied().unwrap_or_default();
                if self.depth == 0 {
                    visitor.document();
                }
            }
            _ => {}
        }
    }

    /// Reads to the end of a string or of `bytes`, and returns what follows.
    fn string<'a>(
        &mut self,
        bytes: &'a [u8],
        is_escaped: bool,
        visitor: &mut impl Visitor,
    ) -> &'a [u8] {
        let mut from = usize::from(is_escaped);
        let (piece, rest) = loop {
            let quote = memchr(b'"', &bytes[from..]).map(|at| from + at);
            let before = &bytes[from..quote.unwrap_or(bytes.len())];
            let is_escaped = before.iter().rev().take_while(|it| **it == b'\\').count() % 2 == 1;
            match quote {
                Some(at) if is_escaped => from = at + 1,
                Some(at) => {
                    self.state = State::AfterString;
                    break (&bytes[..at], &bytes[at + 1..]);
                }
                None => {
                    self.state = State::InString(is_escaped);
                    break (bytes, &[][..]);
                }
            }
        };
        self.start.extend_from_slice(&piece[..piece.len().min(KEPT - self.start.len())]);
        visitor.piece(piece);
        rest
    }
}
