//! Keeps the shim, its folder and the daemon's variables in the environment of every child.

use core::ffi::{CStr, c_char, c_void};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use preload_protocol::{FOLDER_LIMIT, FOLDER_VARIABLE};

use super::fork::Fork;
use crate::base::room::{Writer, with_room};
use crate::base::{Name, Names, kernel, text, texts};
use crate::daemon;

const PRELOAD: &[u8] = b"LD_PRELOAD";
const NOTE: &[u8] = b"SENTINEL_SHIM_NOTE";
const NOTE_DIGITS: usize = 48;

static LIBRARY: AtomicPtr<c_char> = AtomicPtr::new(core::ptr::null_mut());

pub(super) unsafe fn find_library() {
    let mut about: libc::Dl_info = kernel::zeroed();
    libc::dladdr(find_library as *const c_void, &raw mut about);
    LIBRARY.store(about.dli_fname.cast_mut(), Relaxed);
}

pub(super) unsafe fn current() -> Names {
    unsafe extern "C" {
        static mut environ: Names;
    }
    environ
}

/// The last value of a variable, which is the one that the loader takes.
pub(super) unsafe fn value<'a>(variables: Names, name: &[u8]) -> Option<&'a [u8]> {
    texts(variables).filter_map(|variable| variable.to_bytes().strip_prefix(name)?.strip_prefix(b"=")).last()
}

fn name_of(variable: &CStr) -> &[u8] {
    variable.to_bytes().split(|&byte| byte == b'=').next().unwrap_or_default()
}

/// What a program tells the next one across `exec`.
#[derive(Clone, Copy, Default)]
pub(super) struct Note {
    /// The process that wrote it.
    pub(super) pid: u32,
    /// The executable that is the agent, if the writer was.
    pub(super) agent: u64,
    pub(super) fork: Option<Fork>,
}

impl Note {
    /// Reads it, and leaves a blank one in its place for children that are started past the hooks.
    pub(super) unsafe fn take(variables: Names) -> Self {
        let Some(digits) = value(variables, NOTE).filter(|digits| digits.len() == NOTE_DIGITS) else {
            return Self::default();
        };
        let [pid, agent, fork] = [0, 16, 32].map(|start| {
            let digits = str::from_utf8(&digits[start..start + 16]).unwrap_or_default();
            u64::from_str_radix(digits, 16).unwrap_or(0)
        });
        let place = core::slice::from_raw_parts_mut(digits.as_ptr().cast_mut(), NOTE_DIGITS + 1);
        Self { pid: kernel::pid(), ..Self::default() }.write(Writer::new(place));
        Self { pid: pid as u32, agent, fork: fork.checked_sub(1).map(|number| Fork(number as u32)) }
    }

    fn write(self, writer: Writer<'_>) -> &CStr {
        let fields = [self.pid.into(), self.agent, self.fork.map_or(0, |fork| u64::from(fork.0) + 1)];
        fields.iter().fold(writer, |writer, field| writer.hex(&field.to_be_bytes())).finish()
    }
}

/// Lends the environment for a child: the `given` one with all that it must have. `None` if it is too large.
pub(super) unsafe fn complete<R>(given: Names, note: Note, preloads: bool, run: impl FnOnce(Names) -> R) -> Option<R> {
    let mut room = [0; NOTE.len() + NOTE_DIGITS + 2];
    let note = note.write(Writer::new(&mut room).push(NOTE).push(b"="));
    with_own(given, preloads, |own| {
        let is_own = |name: &[u8]| name == NOTE || own.iter().any(|variable| name_of(variable) == name);
        let kept = texts(given).filter(|variable| !is_own(name_of(variable)));
        let most = texts(given).count() + daemon::shared().map_or(0, |shared| shared.variables().count()) + 4;
        with_room(most * size_of::<Name>(), |room| {
            let list: &mut [usize] = bytemuck::cast_slice_mut(room);
            let all = kept.chain(missing(given)).chain(own).chain([note]);
            list[..most - 1].iter_mut().zip(all).for_each(|(slot, variable)| *slot = variable.as_ptr() as usize);
            run(list.as_ptr().cast())
        })
    })?
}

/// Lends a shell command that first puts back what this process has taken out of its own environment. The C library
/// starts that shell past the hooks, and `environ` cannot be changed under the other threads.
pub(super) unsafe fn complete_command<R>(command: Name, run: impl FnOnce(Name) -> R) -> Option<R> {
    fn quote<'a>(writer: Writer<'a>, word: &CStr) -> Writer<'a> {
        let escape =
            |writer: Writer<'a>, &byte: &u8| if byte == b'\'' { writer.push(br"'\''") } else { writer.push(&[byte]) };
        word.to_bytes().iter().fold(writer.push(b" '"), escape).push(b"'")
    }
    let given = current();
    with_own(given, true, |own| {
        let lacking = || {
            let is_changed = |own: &&CStr| value(given, name_of(own)) != own.to_bytes().get(name_of(own).len() + 1..);
            own.into_iter().filter(is_changed).chain(missing(given))
        };
        if command.is_null() || lacking().next().is_none() {
            return Some(run(command));
        }
        let size =
            |word: &CStr| word.to_bytes().iter().map(|&byte| if byte == b'\'' { 4 } else { 1 }).sum::<usize>() + 3;
        with_room(lacking().chain([text(command)]).map(size).sum::<usize>() + 32, |room| {
            let exports = lacking().fold(Writer::new(room).push(b"export"), quote);
            run(quote(exports.push(b"; exec /bin/sh -c"), text(command)).push(b" sh").finish().as_ptr())
        })
    })?
}

/// Lends the two variables that are the shim's own, whatever the program set them to. Its other preloads are kept.
unsafe fn with_own<R>(given: Names, preloads: bool, run: impl FnOnce([&CStr; 2]) -> R) -> Option<R> {
    let (library, listed) = (text(LIBRARY.load(Relaxed)).to_bytes(), value(given, PRELOAD).unwrap_or_default());
    let mut room = [0; FOLDER_VARIABLE.len() + FOLDER_LIMIT + 2];
    let folder = Writer::new(&mut room).push(FOLDER_VARIABLE.as_bytes()).push(b"=").push(daemon::folder()).finish();
    with_room(PRELOAD.len() + library.len() + listed.len() + 3, |room| {
        let others = listed.split(|byte| b": ".contains(byte)).filter(|other| !other.is_empty() && *other != library);
        let first = Writer::new(room).push(PRELOAD).push(b"=").push(if preloads { library } else { b"" });
        run([others.fold(first, |list, other| list.push(b":").push(other)).finish(), folder])
    })
}

/// One that the program has set to something else is left so: that can only make it distrust the gate.
unsafe fn missing<'a>(given: Names) -> impl Iterator<Item = &'a CStr> {
    let wanted = daemon::shared().into_iter().flat_map(|shared| shared.variables());
    wanted.filter(move |variable| value(given, name_of(variable)).is_none())
}
