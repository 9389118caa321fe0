//! Names files and channels as the kernel probes do.

use core::ffi::c_int;

use sentinel_ebpf::FileId;

use crate::base::kernel::{self, Descriptor, file_type};
use crate::base::room::Writer;

/// The nanoseconds of a time that holds a socket pair's number in its seconds.
const PAIRED: i64 = 736_846_835;
const TERMINAL_MASTER: u32 = 5 << 20 | 2;
const TERMINAL_MAJOR: u32 = 136;

/// This process's standard input, output and error.
pub(crate) fn streams() -> [FileId; 3] {
    [0, 1, 2].map(|number| kernel::stat(number).map(|about| of_file(number, &about)).unwrap_or_default())
}

/// Those of a process that cannot speak for itself.
pub(crate) fn streams_of(pid: u32) -> [FileId; 3] {
    [0, 1, 2].map(|number| {
        let mut path = [0; 32];
        let path = Writer::new(&mut path).push(b"/proc/").decimal(pid).push(b"/fd/").decimal(number).finish();
        let Some(about) = kernel::stat_at(libc::AT_FDCWD, path, 0) else { return FileId::default() };
        let file = (file_type(&about) == libc::S_IFREG).then(|| Descriptor::open(libc::AT_FDCWD, path, 0)).flatten();
        of_file(file.as_ref().map_or(-1, |file| file.0), &about)
    })
}

pub(crate) fn of_file(descriptor: c_int, about: &libc::stat) -> FileId {
    let mut id = of_channel(descriptor, about);
    if file_type(about) == libc::S_IFREG {
        let mut generation = 0_u64;
        _ = call!(SYS_ioctl, descriptor, libc::FS_IOC_GETVERSION, &raw mut generation);
        id.generation = generation as u32;
    }
    id
}

/// The same, but for a regular file's generation, which takes another system call.
pub(crate) fn of_channel(descriptor: c_int, about: &libc::stat) -> FileId {
    let numbered = |device: libc::dev_t| libc::major(device) << 20 | libc::minor(device);
    let id = |device: u32, inode: u64| FileId { inode, device, generation: 0 };
    match (file_type(about), numbered(about.st_rdev)) {
        (libc::S_IFREG, _) => id(numbered(about.st_dev), about.st_ino),
        (libc::S_IFIFO, _) => FileId { generation: numbered(about.st_dev), ..id(FileId::PIPE, about.st_ino) },
        (libc::S_IFSOCK, _) if about.st_mtime_nsec == PAIRED => id(FileId::SOCKETS, about.st_mtime as u64),
        (libc::S_IFCHR, TERMINAL_MASTER) => {
            let mut index = 0_u32;
            let found = call!(SYS_ioctl, descriptor, libc::TIOCGPTN, &raw mut index);
            found.map(|_| id(FileId::TERMINAL, index.into())).unwrap_or_default()
        }
        (libc::S_IFCHR, device) if device >> 20 == TERMINAL_MAJOR => id(FileId::TERMINAL, (device & 0xf_ffff).into()),
        _ => FileId::default(),
    }
}

/// Gives both ends of a new socket pair one number, and gives the result back. The number is kept as their time of
/// change, which nothing else uses, and which follows each end into any process and outlasts the other end.
pub(crate) unsafe fn paired(result: c_int, ends: *const [c_int; 2]) -> c_int {
    if result == 0
        && let Some(about) = kernel::stat((*ends)[0])
    {
        let times = [0, libc::UTIME_OMIT, about.st_ino as i64, PAIRED];
        for end in *ends {
            _ = call!(SYS_utimensat, end, 0, &raw const times, 0);
        }
    }
    result
}

hook!(socketpair => |real, family: c_int, kind: c_int, protocol: c_int, ends: *mut [c_int; 2]| -> c_int {
    paired(real(family, kind, protocol, ends), ends)
});
