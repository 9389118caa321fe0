//! From the hash of a gram to the places where needles hold it.
//!
//! It is split into shards that grow one at a time, so no addition waits for all of it to be rebuilt. Each shard has a
//! Bloom filter that is small enough to stay in the processor's cache, and answers nearly every question.

use std::array;

const SHARDS: usize = 256;
/// The low bits of a hash, which are kept with each place. The high bits choose the shard.
const TAG_BITS: u32 = 24;
const TAG: u32 = (1 << TAG_BITS) - 1;
const SLOTS_PER_WORD: usize = 8;

/// Sets of about five bits. One of them, rotated, is a hash's mark in its word of the filter.
static MARKS: [u64; 256] = {
    let mut marks = [0; 256];
    let mut state = 1u64;
    let mut index = 0;
    while index < 5 * marks.len() {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        marks[index / 5] |= 1 << (state >> 58);
        index += 1;
    }
    marks
};

pub(super) struct Table {
    filters: [Box<[u64]>; SHARDS],
    shards: [Shard; SHARDS],
}

#[derive(Default)]
struct Shard {
    /// Open addressing. A slot holds a place plus one above its tag, or 0.
    slots: Box<[u64]>,
    used: usize,
}

impl Table {
    pub(super) fn new() -> Box<Self> {
        Box::new(Self { filters: array::from_fn(|_| [0].into()), shards: array::from_fn(|_| Shard::default()) })
    }

    #[inline(always)]
    pub(super) fn may_hold(&self, hash: u32) -> bool {
        let filter = &self.filters[(hash >> TAG_BITS) as usize];
        !filter[hash as usize & filter.len().wrapping_sub(1)] & mark(hash) == 0
    }

    pub(super) fn places(&self, hash: u32) -> impl Iterator<Item = usize> {
        let slots = &self.shards[(hash >> TAG_BITS) as usize].slots;
        (0..slots.len())
            .map(move |step| slots[((hash & TAG) as usize + step) & (slots.len() - 1)])
            .take_while(|&slot| slot != 0)
            .filter(move |&slot| slot as u32 & TAG == hash & TAG)
            .map(|slot| (slot >> TAG_BITS) as usize - 1)
    }

    pub(super) fn insert(&mut self, hash: u32, place: usize) {
        let index = (hash >> TAG_BITS) as usize;
        let (shard, filter) = (&mut self.shards[index], &mut self.filters[index]);
        shard.used += 1;
        if shard.used * 4 > shard.slots.len() * 3 {
            let size = (shard.slots.len() * 2).max(SLOTS_PER_WORD);
            let old = std::mem::replace(&mut shard.slots, vec![0; size].into());
            *filter = vec![0; size / SLOTS_PER_WORD].into();
            old.iter().filter(|&&slot| slot != 0).for_each(|&slot| shard.put(filter, slot));
        }
        shard.put(filter, (place as u64 + 1) << TAG_BITS | u64::from(hash & TAG));
    }
}

impl Shard {
    fn put(&mut self, filter: &mut [u64], slot: u64) {
        let tag = slot as u32 & TAG;
        filter[tag as usize & (filter.len() - 1)] |= mark(tag);
        let mut at = tag as usize & (self.slots.len() - 1);
        while self.slots[at] != 0 {
            at = (at + 1) & (self.slots.len() - 1);
        }
        self.slots[at] = slot;
    }
}

#[inline(always)]
fn mark(hash: u32) -> u64 {
    MARKS[usize::from((hash >> 16) as u8)].rotate_left(hash >> 10)
}
