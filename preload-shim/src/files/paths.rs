//! Resolved paths, and their form in an event.

use core::ffi::{CStr, c_int};

use crate::base::room::{Writer, with_room};

/// Lends the resolved path of a descriptor, or of the working folder for `AT_FDCWD`.
pub(crate) fn resolve<R>(descriptor: c_int, mut work: impl FnMut(&mut [u8]) -> R) -> Option<R> {
    let mut link = [0; 32];
    let link = of_descriptor(&mut link, descriptor);
    [512, libc::PATH_MAX as usize].into_iter().find_map(|size| {
        with_room(size, |room| {
            let length = match descriptor {
                libc::AT_FDCWD => call!(SYS_getcwd, room.as_mut_ptr(), room.len()).map(|length| length - 1),
                _ => call!(SYS_readlinkat, libc::AT_FDCWD, link.as_ptr(), room.as_mut_ptr(), room.len()),
            };
            length.ok().filter(|&length| length < room.len()).map(|length| work(&mut room[..length]))
        })?
    })
}

/// The path that leads to one of this thread's descriptors.
pub(crate) fn of_descriptor(room: &mut [u8; 32], descriptor: c_int) -> &CStr {
    Writer::new(room).push(b"/proc/thread-self/fd/").decimal(descriptor as u32).finish()
}

/// Turns an absolute path into one string a component, the last component first.
pub(crate) fn components(path: &mut [u8]) -> &[u8] {
    path.reverse();
    path.split_mut(|&byte| byte == b'/').for_each(<[u8]>::reverse);
    path.iter_mut().filter(|byte| **byte == b'/').for_each(|byte| *byte = 0);
    path
}
