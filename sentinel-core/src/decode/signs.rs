//! Finds the few places where decoding is worth a try, in one pass that has no branch for ordinary text.
//!
//! Each sign is a short row of byte classes. All of them run side by side in one shift-or automaton, four bytes a step.

use std::ops::Range;
use std::sync::LazyLock;

use super::Radix;

const STEP: usize = 4;

/// What a place looks like.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sign {
    /// Encoded ASCII, from the start of a group of digits.
    Ascii(Radix),
    /// The start of a run that could be text in any script.
    RunStart,
    /// `41 42 43`, `4142 4344` or `0x41`.
    HexGroups,
    /// The columns of `od -c`.
    Cells,
    /// `\x41`, `\u0041` or `0x41`, back to front.
    ReversedEscape,
    /// `a b c d`.
    Separated,
}

/// Rows of the classes in [`fits`]. Each takes [`STEP`] - 1 more bits than its length, and each half has 64.
const PATTERNS: [&[(Sign, &str)]; 2] = [
    &[
        (Sign::Ascii(Radix::Base64), "ttttttttttt"),
        (Sign::Ascii(Radix::Base32), "tttttttttttt"),
        (Sign::Ascii(Radix::Hex), "tttttttttt"),
        (Sign::RunStart, "^ubbbbbbbbbb"),
        (Sign::ReversedEscape, "hhe/"),
    ],
    &[
        (Sign::Ascii(Radix::Base64), "<ttttttpp"),
        (Sign::HexGroups, "hh shsss"),
        (Sign::HexGroups, "hhh sssh"),
        (Sign::HexGroups, "0xhh,"),
        (Sign::Cells, "g oo? oog"),
        (Sign::Separated, "w-w-w-w"),
    ],
];

/// Whether `byte` is of `class`, as character number `index` of a sign.
fn fits(sign: Sign, class: u8, index: usize, byte: u8) -> bool {
    let ascii = || matches!(sign, Sign::Ascii(radix) if radix.fits_ascii(index, byte));
    match class {
        b't' => ascii(),
        b'p' => ascii() || byte == b'=',
        b'b' => Radix::Base64.is_digit(byte),
        // In base64, these would make the first byte the middle of a character.
        b'u' => byte.is_ascii_alphanumeric() && !matches!(byte, b'g'..=b'v'),
        b'^' => !Radix::Base64.is_digit(byte),
        b'<' | b'-' => !byte.is_ascii_alphanumeric() && byte.is_ascii(),
        b'h' => byte.is_ascii_hexdigit(),
        b's' => byte.is_ascii_hexdigit() || byte == b' ',
        b'e' => matches!(byte, b'x' | b'u'),
        b'/' => matches!(byte, b'\\' | b'0'),
        b',' => b", '0".contains(&byte),
        b'g' => byte.is_ascii_graphic(),
        b'o' => matches!(byte, b' ' | b'\\' | b'0'..=b'7'),
        b'?' => true,
        b'w' => byte.is_ascii_alphanumeric() || byte == b'\\',
        _ => byte.to_ascii_lowercase() == class,
    }
}

/// Calls `each` with every sign in `text`.
pub(super) fn scan(text: &[u8], mut each: impl FnMut(Sign, Range<usize>)) {
    static AUTOMATON: LazyLock<Automaton> = LazyLock::new(Automaton::new);
    let automaton = &*AUTOMATON;
    // Line breaks stand in for the edges of the text.
    let edge = [b'\n'; STEP];
    let (steps, rest) = text.as_chunks::<STEP>();
    let mut last = edge;
    last[..rest.len()].copy_from_slice(rest);

    let mut state = State { last: [u64::MAX; 2], pairs: [[u64::MAX; 2]; 2] };
    automaton.step(&mut state, &edge);
    let mut read = 0;
    for steps in [steps, &[last]] {
        let mut steps = steps.iter();
        let total = read + steps.len() * STEP;
        while let Some(ended) = automaton.run(&mut state, &mut steps) {
            read = total - steps.len() * STEP;
            for (half, mut ended) in ended.into_iter().enumerate() {
                while let Some(bit) = ended.checked_ilog2() {
                    ended ^= 1 << bit;
                    let (sign, length, late) = automaton.endings[half][bit as usize];
                    let end = read - usize::from(late);
                    if end <= text.len() {
                        each(sign, end - usize::from(length)..end);
                    }
                }
            }
        }
        read = total;
    }
}

/// What the last steps ruled out. No pattern is longer than four of them, so nothing older is carried along, and a step
/// need not wait for the one before it to finish.
#[derive(Clone, Copy)]
struct State {
    last: [u64; 2],
    /// The last step joined with the one before, and the same a step earlier.
    pairs: [[u64; 2]; 2],
}

/// Each pattern has a bit for each of its beginnings, which is set when the text so far does not end in it.
struct Automaton {
    /// By place in the step and by byte, the bits that it rules out.
    misfits: Box<[[[u64; 2]; 256]; STEP]>,
    /// The bits that a shift by one step, and by two, does not fill from the pattern below.
    kept: [[u64; 2]; 2],
    /// The bits of patterns that ended within the last step.
    ends: [u64; 2],
    /// For each of those, the sign, its length, and how many bytes ago it ended.
    endings: [[(Sign, u8, u8); 64]; 2],
}

impl Automaton {
    fn new() -> Self {
        let mut new = Self {
            misfits: Box::new([[[0; 2]; 256]; STEP]),
            kept: [[u64::MAX; 2]; 2],
            ends: [0; 2],
            endings: [[(Sign::RunStart, 0, 0); 64]; 2],
        };
        for (half, patterns) in PATTERNS.into_iter().enumerate() {
            let mut first = 0;
            for &(sign, pattern) in patterns {
                let before = usize::from(pattern.starts_with(['^', '<']));
                for (index, class) in pattern.bytes().enumerate() {
                    for byte in (0..=u8::MAX).filter(|&byte| !fits(sign, class, index.saturating_sub(before), byte)) {
                        for (late, misfits) in new.misfits.iter_mut().rev().enumerate() {
                            misfits[usize::from(byte)][half] |= 1 << (first + index + late);
                        }
                    }
                }
                for late in 0..STEP {
                    let end = first + pattern.len() - 1 + late;
                    new.ends[half] |= 1 << end;
                    new.endings[half][end] = (sign, (pattern.len() - before) as u8, late as u8);
                }
                new.kept[0][half] &= !(0xf << first);
                new.kept[1][half] &= !(0xff << first);
                first += pattern.len() + STEP - 1;
            }
        }
        new
    }

    /// Steps until patterns end, and gives their bits.
    #[inline(never)]
    fn run(&self, state: &mut State, steps: &mut std::slice::Iter<'_, [u8; STEP]>) -> Option<[u64; 2]> {
        let (mut now, mut rest) = (*state, steps.clone());
        let ended = rest.find_map(|bytes| Some(self.step(&mut now, bytes)).filter(|ended| ended[0] | ended[1] != 0));
        (*state, *steps) = (now, rest);
        ended
    }

    #[inline(always)]
    fn step(&self, state: &mut State, bytes: &[u8; STEP]) -> [u64; 2] {
        let (misfits, kept, State { last, pairs }) = (&*self.misfits, self.kept, *state);
        let (a, b) = (misfits[0][bytes[0] as usize], misfits[1][bytes[1] as usize]);
        let (c, d) = (misfits[2][bytes[2] as usize], misfits[3][bytes[3] as usize]);
        let own = [a[0] | b[0] | c[0] | d[0], a[1] | b[1] | c[1] | d[1]];
        let pair = [own[0] | last[0] << STEP & kept[0][0], own[1] | last[1] << STEP & kept[0][1]];
        *state = State { last: own, pairs: [pair, pairs[0]] };
        [
            !(pair[0] | pairs[1][0] << (2 * STEP) & kept[1][0]) & self.ends[0],
            !(pair[1] | pairs[1][1] << (2 * STEP) & kept[1][1]) & self.ends[1],
        ]
    }
}
