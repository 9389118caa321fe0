//! Finds the places where a text may hold a needle, at a cost that hardly depends on how many there are.
//!
//! A *gram* is a few symbols in a row of a skeleton. Only every fourth gram of a text is looked up, so each stretch of a
//! needle that must be found has four of its grams indexed, one for each way that it can fall.

use std::cell::OnceCell;
use std::ops::Range;

use super::skeleton::Alphabet::{self, Bytes, Letters, Marks};
use super::skeleton::{PADDING, Skeleton};
use super::table::Table;

/// A gram with this many places is full. Needles then use a gram near it, and a search looks at all of those.
const FULL: usize = 8;
/// How many symbols away that gram can be.
const NEAR: usize = 48;
/// Filter look-ups are made this many at a time, so that their cache misses overlap.
const BATCH: usize = u64::BITS as usize;

/// One size of gram. A lane costs nothing until a needle needs it.
#[derive(Clone, Copy)]
pub(super) struct Lane {
    pub(super) alphabet: Alphabet,
    pub(super) gram: usize,
    stride: usize,
}

const fn lane(alphabet: Alphabet, gram: usize, stride: usize) -> Lane {
    Lane { alphabet, gram, stride }
}

const LANES: [Lane; 11] = [
    lane(Letters, 16, 4),
    lane(Letters, 8, 4),
    lane(Letters, 5, 4),
    lane(Letters, 4, 2),
    lane(Marks, 5, 4),
    lane(Marks, 4, 2),
    lane(Bytes, 5, 4),
    lane(Letters, 3, 1),
    lane(Letters, 2, 1),
    lane(Letters, 1, 1),
    lane(Bytes, 1, 1),
];

/// The lanes to choose from, best first. A stretch takes the first that it has enough symbols for.
#[derive(Clone, Copy)]
pub(super) struct Lanes(&'static [usize]);

impl Lanes {
    /// Short grams of ordinary words would be found everywhere.
    pub(super) const PROSE: Self = Self(&[0, 1, 2, 3]);
    pub(super) const TEXT: Self = Self(&[1, 2, 3, 4, 5, 6, 10]);
    pub(super) const BINARY: Self = Self(&[4, 5, 6, 10]);
    /// Only letters keep their symbols in every case.
    pub(super) const WORDS: Self = Self(&[1, 2, 3, 7, 8, 9, 10]);
}

impl Lane {
    /// The hash of the gram that `padded` starts with, which is the same when it is reversed.
    #[inline(always)]
    fn hash(self, padded: &[u8]) -> u32 {
        let word = |at: usize| padded[at..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
        let key = if self.gram > 8 {
            let (head, tail) = (word(0), word(8).swap_bytes());
            head.min(tail).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(32) ^ head.max(tail)
        } else {
            let unused = 64 - 8 * self.gram;
            let gram = word(0) << unused;
            (gram >> unused).min(gram.swap_bytes())
        };
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
    }
}

#[derive(Default)]
pub(super) struct Index {
    tables: [Option<Box<Table>>; LANES.len()],
}

/// A gram of a text that a needle may hold too.
pub(super) struct Candidate<'a> {
    pub(super) lane: Lane,
    pub(super) skeleton: &'a Skeleton<'a>,
    /// The number of the gram's first symbol in `skeleton`.
    pub(super) index: usize,
    /// Where that symbol starts in the text.
    pub(super) at: usize,
    /// Where the needle's gram starts, counted from the `base` that it was added with.
    pub(super) place: usize,
}

impl Index {
    /// Makes sure that any text which holds one of the `stretches` of `needle` gives a candidate.
    ///
    /// Grams that `is_dull` are avoided, since they would give candidates in much other text.
    pub(super) fn add(
        &mut self,
        needle: &[u8],
        base: usize,
        lanes: Lanes,
        stretches: impl Iterator<Item = Range<usize>>,
        is_dull: impl Fn(Range<usize>) -> bool,
    ) {
        let outlines: [OnceCell<Outline>; 3] = Default::default();
        let outline = |lane: Lane| outlines[lane.alphabet as usize].get_or_init(|| Outline::new(needle, lane.alphabet));
        let mut uses: [Vec<Use>; LANES.len()] = Default::default();
        let mut last = None;
        for stretch in stretches {
            let Some((number, symbols)) = lanes.0.iter().find_map(|&number| {
                let (lane, before) = (LANES[number], &outline(LANES[number]).before);
                let symbols = before[stretch.start]..before[stretch.end];
                (symbols.len() + 1 >= lane.gram + lane.stride).then_some((number, symbols))
            }) else {
                continue;
            };
            let (lane, outline) = (LANES[number], outline(LANES[number]));
            uses[number].resize(outline.offsets.len(), Use::Free);
            let table = self.tables[number].get_or_insert_with(Table::new);
            let mut grams = Grams { lane, outline, table, base, uses: &mut uses[number] };
            let starts = symbols.start..symbols.end + 1 - lane.gram;
            for phase in 0..lane.stride {
                if !grams.post_one(starts.start..starts.end - phase, lane.stride, &is_dull) {
                    grams.post_one(starts.clone(), 1, &is_dull);
                }
            }
            last = Some((number, starts.end - 1));
        }
        // Other needles fill all of its grams, but the whole of it must still be found.
        if let Some((number, index)) = last.filter(|_| !uses.iter().any(|uses| uses.contains(&Use::Posted))) {
            let (lane, outline) = (LANES[number], outline(LANES[number]));
            let table = self.tables[number].get_or_insert_with(Table::new);
            table.insert(lane.hash(&outline.padded[index..]), base + outline.offsets[index]);
        }
    }

    /// Calls `each` with the candidates in `text`, lane by lane and roughly from left to right.
    pub(super) fn search(&self, text: &[u8], mut each: impl FnMut(Candidate<'_>)) {
        for alphabet in Alphabet::ALL {
            let mut skeleton = None;
            for (lane, table) in LANES.into_iter().zip(&self.tables).filter(|(lane, _)| lane.alphabet == alphabet) {
                if let Some(table) = table {
                    search_lane(lane, table, skeleton.get_or_insert_with(|| Skeleton::new(text, alphabet)), &mut each);
                }
            }
        }
    }
}

fn search_lane(lane: Lane, table: &Table, skeleton: &Skeleton<'_>, each: &mut impl FnMut(Candidate<'_>)) {
    let grams = (skeleton.len() + 1).saturating_sub(lane.gram);
    let mut visit = |index| {
        let hash = lane.hash(&skeleton.padded()[index..]);
        let mut places = table.may_hold(hash).then(|| table.places(hash)).into_iter().flatten().peekable();
        let at = places.peek().map_or(0, |_| skeleton.offset(index));
        places.map(|place| each(Candidate { lane, skeleton, index, at, place })).count()
    };
    let mut searched_closely = 0;
    for start in (0..grams).step_by(BATCH * lane.stride) {
        let mut passed = sift(lane, table, &skeleton.padded()[start..], (grams - start).div_ceil(lane.stride));
        while passed != 0 {
            let index = start + passed.trailing_zeros() as usize * lane.stride;
            passed &= passed - 1;
            if visit(index) >= FULL {
                let near = index.saturating_sub(NEAR).max(searched_closely)..grams.min(index + NEAR);
                searched_closely = near.end;
                for index in near.filter(|index| index % lane.stride != 0) {
                    visit(index);
                }
            }
        }
    }
}

/// A bit for each of the first `count` grams to look up, or for a batch of them, that is set if it passes the filter.
/// Most of a search is spent here.
#[inline(never)]
fn sift(lane: Lane, table: &Table, padded: &[u8], count: usize) -> u64 {
    #[inline(always)]
    fn run(lane: Lane, table: &Table, padded: &[u8], count: usize) -> u64 {
        let padded = &padded[..(count - 1) * lane.stride + PADDING];
        let mut passed = 0;
        for number in (0..count).rev() {
            passed = passed * 2 + u64::from(table.may_hold(lane.hash(&padded[number * lane.stride..][..PADDING])));
        }
        passed
    }
    // Full batches of the usual lanes get a loop of their own, with constant shifts and no bounds to check.
    match (lane.gram, lane.stride, count) {
        (16, 4, BATCH..) => run(LANES[0], table, padded, BATCH),
        (8, 4, BATCH..) => run(LANES[1], table, padded, BATCH),
        (5, 4, BATCH..) => run(LANES[2], table, padded, BATCH),
        (4, 2, BATCH..) => run(LANES[3], table, padded, BATCH),
        _ => run(lane, table, padded, count.min(BATCH)),
    }
}

/// A needle's skeleton, with every offset at hand.
struct Outline {
    padded: Vec<u8>,
    /// Where each symbol starts.
    offsets: Vec<usize>,
    /// How many symbols start before each offset.
    before: Vec<usize>,
}

impl Outline {
    fn new(needle: &[u8], alphabet: Alphabet) -> Self {
        let room = needle.len() + PADDING;
        let (mut padded, mut offsets, mut before) =
            (Vec::with_capacity(room), Vec::with_capacity(room), Vec::with_capacity(room));
        for (offset, symbol) in alphabet.symbols(needle, 0) {
            before.resize(offset + 1, offsets.len());
            offsets.push(offset);
            padded.push(symbol);
        }
        before.resize(needle.len() + 1, offsets.len());
        padded.resize(room, 0);
        Self { padded, offsets, before }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Free,
    Posted,
    Full,
}

/// One needle's grams in one lane.
struct Grams<'a> {
    lane: Lane,
    outline: &'a Outline,
    table: &'a mut Table,
    base: usize,
    uses: &'a mut [Use],
}

impl Grams<'_> {
    /// Sees to it that one of every `step`th gram from the end of `starts` is in the table, unless all are full.
    /// The last is the best choice, since the most stretches to come share it.
    fn post_one(&mut self, starts: Range<usize>, step: usize, is_dull: impl Fn(Range<usize>) -> bool) -> bool {
        let choices = starts.rev().step_by(step);
        if choices.clone().any(|index| self.uses[index] == Use::Posted) {
            return true;
        }
        let (offsets, gram) = (&self.outline.offsets, self.lane.gram);
        let telling = choices.clone().filter(|&index| !is_dull(offsets[index]..offsets[index + gram - 1] + 1));
        for index in telling.chain(choices) {
            if self.uses[index] == Use::Free {
                let hash = self.lane.hash(&self.outline.padded[index..]);
                if !self.table.may_hold(hash) || self.table.places(hash).count() < FULL {
                    self.table.insert(hash, self.base + offsets[index]);
                    self.uses[index] = Use::Posted;
                    return true;
                }
                self.uses[index] = Use::Full;
            }
        }
        false
    }
}
