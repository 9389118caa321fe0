//! Sets that many processes change at once, with no lock that a killed one could leave held.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use sentinel_ebpf::clue::{Bit, WORDS};

const WAYS: usize = 16;

/// A table of [`Bit`]s.
#[repr(C)]
pub struct Bits([AtomicU64; WORDS as usize]);

impl Bits {
    /// Sets every bit of the mask.
    pub fn set(&self, bit: Bit) {
        self.0[(bit.word % WORDS) as usize].fetch_or(bit.mask, SeqCst);
    }

    /// Whether the bit is set.
    #[inline]
    pub fn has(&self, bit: Bit) -> bool {
        self.0[(bit.word % WORDS) as usize].load(Relaxed) & bit.mask != 0
    }
}

/// A set of numbers other than zero, in buckets of sixteen.
#[repr(C)]
pub struct Set<const BUCKETS: usize> {
    buckets: [[AtomicU64; WAYS]; BUCKETS],
    turns: [AtomicU64; BUCKETS],
}

impl<const BUCKETS: usize> Set<BUCKETS> {
    /// Adds a number for good. False if there is no room.
    pub fn insert(&self, number: u64) -> bool {
        let is_taken = |slot: &AtomicU64| slot.compare_exchange(0, number, SeqCst, Relaxed).is_ok();
        self.contains(number) || self.buckets[Self::index(number)].iter().any(is_taken)
    }

    /// Adds a number, if need be in place of an old one.
    pub fn push(&self, number: u64) {
        if !self.insert(number) {
            let index = Self::index(number);
            self.buckets[index][self.turns[index].fetch_add(1, Relaxed) as usize % WAYS].store(number, Release);
        }
    }

    /// Whether it holds the number.
    pub fn contains(&self, number: u64) -> bool {
        number != 0 && self.buckets[Self::index(number)].iter().any(|slot| slot.load(Acquire) == number)
    }

    fn index(number: u64) -> usize {
        (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % BUCKETS
    }
}
