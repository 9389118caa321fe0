//! Tells whether a program will load the shim.

use core::ffi::{CStr, c_int};

use preload_protocol::reason;

use super::environment;
use crate::base::file_name;
use crate::base::kernel::{self, Descriptor, file_type};
use crate::base::room::{Writer, with_room};
use crate::files::paths;

/// The kernel's limits on a `#!` line, and on scripts that run scripts.
const LINE_LIMIT: usize = 256;
const INTERPRETER_LIMIT: usize = 5;
const MACHINE: u16 = if cfg!(target_arch = "x86_64") { libc::EM_X86_64 } else { libc::EM_AARCH64 };

/// How a call names its program.
#[derive(Clone, Copy)]
pub(crate) enum Program<'a> {
    /// A path from a folder, or, if that is empty, the descriptor itself.
    At(c_int, &'a CStr),
    /// A name to be found in `PATH`, unless it has a slash.
    Searched(&'a CStr),
}

impl Program<'_> {
    /// Lends the program's path, and the reason if it cannot be followed.
    pub(super) unsafe fn inspect<R>(self, then: impl FnOnce(&CStr, Option<u32>) -> R) -> Option<R> {
        match self {
            Self::At(descriptor, path) if path.is_empty() => {
                let mut room = [0; 32];
                let path = paths::of_descriptor(&mut room, descriptor);
                Some(then(path, obstacle(libc::AT_FDCWD, path)))
            }
            Self::At(folder, path) => Some(then(path, obstacle(folder, path))),
            Self::Searched(path) if path.to_bytes().contains(&b'/') => Some(then(path, obstacle(libc::AT_FDCWD, path))),
            Self::Searched(name) => {
                let listed = environment::value(environment::current(), b"PATH").unwrap_or(b"/bin:/usr/bin");
                let mut folders = listed.split(|&byte| byte == b':').map(|at| if at.is_empty() { b"." } else { at });
                with_room(folders.clone().map(<[u8]>::len).max()? + name.count_bytes() + 2, |room| {
                    match folders.find(|folder| runnable(libc::AT_FDCWD, join(room, folder, name)).is_some()) {
                        Some(folder) => {
                            let path = join(room, folder, name);
                            then(path, obstacle(libc::AT_FDCWD, path))
                        }
                        None => then(name, None),
                    }
                })
            }
        }
    }
}

fn join<'a>(room: &'a mut [u8], folder: &[u8], name: &CStr) -> &'a CStr {
    Writer::new(room).push(folder).push(b"/").push(name.to_bytes()).finish()
}

fn runnable(folder: c_int, path: &CStr) -> Option<libc::stat> {
    let about = kernel::stat_at(folder, path, 0).filter(|about| file_type(about) == libc::S_IFREG)?;
    call!(SYS_faccessat, folder, path.as_ptr(), libc::X_OK).ok().map(|_| about)
}

#[inline(never)]
fn obstacle(mut folder: c_int, path: &CStr) -> Option<u32> {
    let (mut start, mut interpreter) = ([0; LINE_LIMIT], [0; LINE_LIMIT]);
    let mut next = path;
    for _ in 0..INTERPRETER_LIMIT {
        let about = runnable(folder, next)?;
        let Some(file) = Descriptor::open(folder, next, libc::O_RDONLY) else {
            return is_privileged(&about, -1).then_some(reason::PRIVILEGED);
        };
        let start = file.read_at(0, &mut start);
        let Some(line) = start.strip_prefix(b"#!") else {
            // The loader has no interpreter of its own, and still reads `LD_PRELOAD`.
            let is_loader = file_name(path.to_bytes()).starts_with(b"ld-linux");
            return match linking(&file, start) {
                _ if is_privileged(&about, file.0) => Some(reason::PRIVILEGED),
                found => found.filter(|_| !is_loader),
            };
        };
        let word = line.split(|byte| b" \t\n".contains(byte)).find(|word| !word.is_empty())?;
        (folder, next) = (libc::AT_FDCWD, Writer::new(&mut interpreter).push(word).finish());
    }
    None
}

fn is_privileged(about: &libc::stat, descriptor: c_int) -> bool {
    let (user, group) = (call!(SYS_getuid).unwrap_or(0) as u32, call!(SYS_getgid).unwrap_or(0) as u32);
    let changes_id = about.st_mode & libc::S_ISUID != 0 && about.st_uid != user
        || about.st_mode & libc::S_ISGID != 0 && about.st_gid != group;
    changes_id && call!(SYS_prctl, libc::PR_GET_NO_NEW_PRIVS) != Ok(1)
        || user != 0 && call!(SYS_fgetxattr, descriptor, c"security.capability".as_ptr()).is_ok()
}

fn linking(file: &Descriptor, start: &[u8]) -> Option<u32> {
    let header = start.get(..size_of::<libc::Elf64_Ehdr>()).filter(|header| header.starts_with(b"\x7fELF"))?;
    // SAFETY: there are enough bytes, and any are valid.
    let header: libc::Elf64_Ehdr = unsafe { header.as_ptr().cast::<libc::Elf64_Ehdr>().read_unaligned() };
    if header.e_ident[libc::EI_CLASS] != libc::ELFCLASS64 || header.e_machine != MACHINE {
        return Some(reason::FOREIGN);
    }
    let mut room = [0; size_of::<libc::Elf64_Phdr>()];
    for index in 0..u64::from(header.e_phnum) {
        let offset = header.e_phoff.wrapping_add(index * room.len() as u64);
        let entry = file.read_at(offset, &mut room).get(..size_of::<libc::Elf64_Phdr>())?;
        // SAFETY: as above.
        let entry = unsafe { entry.as_ptr().cast::<libc::Elf64_Phdr>().read_unaligned() };
        if entry.p_type == libc::PT_INTERP {
            let is_musl = file.read_at(entry.p_offset, &mut room).windows(7).any(|part| part == b"ld-musl");
            return is_musl.then_some(reason::FOREIGN);
        }
    }
    Some(reason::STATIC)
}
