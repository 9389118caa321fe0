//! Memory from the stack. A mapping would not do: one made between `vfork` and `exec` stays in the parent for good.

use core::ffi::CStr;

/// Lends at least `bytes` of zeros, aligned for pointers. `None` past the size of the largest list that `exec` takes.
pub(crate) fn with_room<R>(bytes: usize, work: impl FnOnce(&mut [u8]) -> R) -> Option<R> {
    #[inline(never)]
    fn lend<const WORDS: usize>(work: &mut dyn FnMut(&mut [u8])) {
        work(bytemuck::cast_slice_mut(&mut [0_usize; WORDS]));
    }
    let lend = match bytes.div_ceil(size_of::<usize>()) {
        0..=64 => lend::<64>,
        65..=192 => lend::<192>,
        193..=512 => lend::<512>,
        513..=2048 => lend::<2048>,
        2049..=8192 => lend::<8192>,
        8193..=65536 => lend::<65536>,
        65537..=262_144 => lend::<262_144>,
        _ => return None,
    };
    let (mut work, mut result) = (Some(work), None);
    lend(&mut |room| result = work.take().map(|work| work(room)));
    result
}

/// Builds a C string in zeroed room. What does not fit is left out.
pub(crate) struct Writer<'a> {
    room: &'a mut [u8],
    length: usize,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(room: &'a mut [u8]) -> Self {
        Self { room, length: 0 }
    }

    pub(crate) fn push(mut self, bytes: &[u8]) -> Self {
        let end = self.length + bytes.len();
        if end < self.room.len() {
            self.room[self.length..end].copy_from_slice(bytes);
            self.length = end;
        }
        self
    }

    pub(crate) fn decimal(self, number: u32) -> Self {
        if number > 9 { self.decimal(number / 10) } else { self }.push(&[b'0' + (number % 10) as u8])
    }

    pub(crate) fn hex(self, bytes: &[u8]) -> Self {
        let digit = |value: u8| b"0123456789abcdef"[usize::from(value & 15)];
        bytes.iter().fold(self, |writer, &byte| writer.push(&[digit(byte >> 4), digit(byte)]))
    }

    pub(crate) fn finish(self) -> &'a CStr {
        self.room[self.length] = 0;
        CStr::from_bytes_until_nul(self.room).unwrap_or_default()
    }
}
