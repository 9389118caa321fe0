//! Copies what the agent reads of a command's output: it is how a tool result is tied to the processes that made it.

use core::ffi::{c_int, c_void};

use libc::iovec;
use sentinel_ebpf::{Header, kind};

use crate::base::kernel;
use crate::daemon;
use crate::files::identity;

hook!(read, __read_chk, pread, pread64, __pread_chk, __pread64_chk
    => |real, from: c_int, buffer: *mut c_void, size: usize, fourth: usize, fifth: usize| -> isize {
    filled(real(from, buffer, size, fourth, fifth), from, buffer)
});
hook!(readv, preadv, preadv64, preadv2, preadv64v2
    => |real, from: c_int, vectors: *const iovec, count: c_int, offset: i64, flags: c_int| -> isize {
    scattered(real(from, vectors, count, offset, flags), from, vectors, count as usize)
});

/// Copies what a read put in a buffer if need be, and gives its result back.
#[inline]
pub(crate) unsafe fn filled(result: isize, from: c_int, buffer: *mut c_void) -> isize {
    scattered(result, from, &iovec { iov_base: buffer, iov_len: result as usize }, 1)
}

#[inline]
pub(crate) unsafe fn scattered(result: isize, from: c_int, vectors: *const iovec, count: usize) -> isize {
    if result > 0 && super::is_agent() {
        copy(result as usize, from, core::slice::from_raw_parts(vectors, count));
    }
    result
}

#[inline(never)]
unsafe fn copy(mut length: usize, from: c_int, vectors: &[iovec]) {
    let Some((shared, about)) = daemon::shared().zip(kernel::stat(from)) else { return };
    if shared.is_output(identity::of_channel(from, &about)) {
        let header = Header { file: identity::of_file(from, &about), ..daemon::header(kind::OUTPUT) };
        for vector in vectors.iter().filter(|vector| vector.iov_len > 0) {
            let part = length.min(vector.iov_len);
            daemon::send_pieces(&header, core::slice::from_raw_parts(vector.iov_base.cast(), part));
            length -= part;
        }
    }
}
