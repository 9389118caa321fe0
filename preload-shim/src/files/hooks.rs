//! Every function of the C library that opens or names a file.

use core::ffi::{c_int, c_uint};

use libc::{AT_FDCWD, DIR, FILE, O_CREAT, O_RDONLY, O_RDWR, O_WRONLY};

use super::{entered, made, moved, opened};
use crate::base::{Name, text};

hook!(open, open64, __open, __open64 => |real, path: Name, flags: c_int, mode: c_uint| -> c_int {
    super::open(path, flags, |flags| real(path, flags, mode))
});
hook!(__open_2, __open64_2 => |real, path: Name, flags: c_int| -> c_int {
    super::open(path, flags, |flags| real(path, flags))
});
hook!(openat, openat64 => |real, folder: c_int, path: Name, flags: c_int, mode: c_uint| -> c_int {
    super::open(path, flags, |flags| real(folder, path, flags, mode))
});
hook!(__openat_2, __openat64_2 => |real, folder: c_int, path: Name, flags: c_int| -> c_int {
    super::open(path, flags, |flags| real(folder, path, flags))
});
hook!(creat, creat64 => |real, path: Name, mode: c_uint| -> c_int {
    opened(real(path, mode), path, O_WRONLY | O_CREAT, false)
});
hook!(open_by_handle_at => |real, mount: c_int, handle: usize, flags: c_int| -> c_int {
    opened(real(mount, handle, flags), core::ptr::null(), flags, true)
});
hook!(mkstemp, mkstemp64, mkostemp, mkostemp64, mkstemps, mkstemps64, mkostemps, mkostemps64
    => |real, path: Name, second: c_int, third: c_int| -> c_int {
    opened(real(path, second, third), path, O_RDWR, false)
});

hook!(fopen, fopen64 => |real, path: Name, mode: Name| -> *mut FILE { streamed(real(path, mode), path, mode) });
hook!(freopen, freopen64 => |real, path: Name, mode: Name, stream: *mut FILE| -> *mut FILE {
    streamed(real(path, mode, stream), path, mode)
});
hook!(tmpfile, tmpfile64 => |real| -> *mut FILE { streamed(real(), core::ptr::null(), c"w+".as_ptr()) });
hook!(opendir => |real, path: Name| -> *mut DIR {
    let folder = real(path);
    if !folder.is_null() {
        opened(libc::dirfd(folder), path, O_RDONLY, false);
    }
    folder
});

unsafe fn streamed(stream: *mut FILE, path: Name, mode: Name) -> *mut FILE {
    if !stream.is_null() {
        let flags = match text(mode).to_bytes() {
            mode if mode.contains(&b'+') => O_RDWR,
            [b'r', ..] => O_RDONLY,
            _ => O_WRONLY,
        };
        opened(libc::fileno(stream), path, flags, path.is_null());
    }
    stream
}

hook!(link, rename => |real, from: Name, to: Name| -> c_int { moved(real(from, to), from, AT_FDCWD, to) });
hook!(linkat, renameat, renameat2 => |real, old: c_int, from: Name, new: c_int, to: Name, flags: c_int| -> c_int {
    moved(real(old, from, new, to, flags), from, new, to)
});
hook!(symlink => |real, target: Name, path: Name| -> c_int { made(real(target, path), AT_FDCWD, path) });
hook!(symlinkat => |real, target: Name, folder: c_int, path: Name| -> c_int {
    made(real(target, folder, path), folder, path)
});
hook!(mkfifo => |real, path: Name, mode: c_uint| -> c_int { made(real(path, mode), AT_FDCWD, path) });
hook!(mkfifoat => |real, folder: c_int, path: Name, mode: c_uint| -> c_int {
    made(real(folder, path, mode), folder, path)
});

hook!(chdir => |real, path: Name| -> c_int { entered(real(path)) });
hook!(fchdir => |real, folder: c_int| -> c_int { entered(real(folder)) });
