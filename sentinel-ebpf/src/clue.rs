//! The filter that keeps ordinary opens in the kernel: a bit table of hashed names, beginnings and endings.
//!
//! It ignores letter case and may let a stranger through. The daemon has the last word on each path.

/// The number of 64-bit words in the table.
pub const WORDS: u32 = 4096;

/// Sixteen bytes of a name, as little-endian words padded with zeros.
pub type Piece = [u64; 2];

/// The lengths of beginning and ending that the table can hold, longest first.
pub const LENGTHS: [usize; 3] = [16, 8, 4];

/// One bit of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bit {
    /// Its word.
    pub word: u32,
    /// Its place in that word.
    pub mask: u64,
}

impl Bit {
    /// The bit of a file name that starts with `head` and has `length` bytes.
    #[inline(always)]
    pub fn name(head: Piece, length: usize) -> Self {
        Self::of(256 + length as u64, head)
    }

    /// The bit of a folder whose name starts with `head`.
    #[inline(always)]
    pub fn folder(head: Piece) -> Self {
        Self::of(1, head)
    }

    /// The bit of the first `length` bytes of `head`, one of [`LENGTHS`].
    #[inline(always)]
    pub fn prefix(head: Piece, length: usize) -> Self {
        match length {
            4 => Self::of(2, [head[0] << 32, 0]),
            8 => Self::of(3, [head[0], 0]),
            _ => Self::of(4, head),
        }
    }

    /// The bit of the last `length` bytes of `tail`, one of [`LENGTHS`].
    #[inline(always)]
    pub fn suffix(tail: Piece, length: usize) -> Self {
        match length {
            4 => Self::of(5, [tail[1] >> 32, 0]),
            8 => Self::of(6, [tail[1], 0]),
            _ => Self::of(7, tail),
        }
    }

    #[inline(always)]
    fn of(salt: u64, piece: Piece) -> Self {
        const LOWER_CASE: u64 = 0x2020_2020_2020_2020;
        const MIX: u64 = 0x9e37_79b9_7f4a_7c15;
        let first = ((piece[0] | LOWER_CASE) ^ salt.wrapping_mul(MIX)).wrapping_mul(MIX);
        let hash = (first ^ (first >> 29) ^ (piece[1] | LOWER_CASE)).wrapping_mul(MIX);
        Self { word: (hash >> 52) as u32, mask: 1 << ((hash >> 46) & 63) }
    }
}
