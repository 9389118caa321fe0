//! Feeds a path to the automaton twice: as it is mounted, and as its file system stores it, which no mount can change.

use aya_ebpf::bindings::bpf_pidns_info;
use aya_ebpf::helpers::{bpf_get_current_pid_tgid, generated};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, ProgramArray, RingBuf};
use aya_ebpf::programs::LsmContext;
use sentinel_ebpf::denial::{DENIED, END, PATH_ROOM, Refusal, Settings, State, action};

use crate::kernel::{Address, Climb, Step, at, setting};

pub(crate) const ALLOW: i32 = 0;
/// `EACCES`.
pub(crate) const REFUSE: i32 = -13;
/// The kernel allows 32 tail calls, so a file may lie some 250 folders deep.
const STEPS_A_CALL: usize = 16;
/// The verifier follows every turn of a loop, so a long name takes several steps.
const BYTES_A_STEP: usize = 32;
const NAME_LIMIT: usize = 256;
const NO_NAME: usize = usize::MAX;

#[unsafe(no_mangle)]
// SAFETY: every field is an integer. The loader fills them in.
pub(crate) static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// The loader sizes it.
#[map]
static STATES: Array<State> = Array::with_max_entries(1, 0);
/// By thread. These hooks can be preempted, so a processor's own scratch would not do.
#[map]
static WALKS: HashMap<u64, Walk> = HashMap::with_max_entries(1024, 0);
#[map]
static BLANK: Array<Walk> = Array::with_max_entries(1, 0);
#[map]
static REFUSALS: RingBuf = RingBuf::with_byte_size(1 << 20, 0);

/// A name in the tree of mounts.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) dentry: Address,
    mount: Address,
    /// The name under which it is stored.
    pub(crate) stored: Address,
}

impl Place {
    /// A name on the mount of the `struct path` at `beside`.
    #[inline(always)]
    pub(crate) fn new(dentry: Address, beside: Address) -> Self {
        Self { dentry, mount: beside.follow(at!(path_mnt)), stored: dentry }
    }

    /// A name whose mount is not known.
    #[inline(always)]
    pub(crate) fn unmounted(dentry: Address) -> Self {
        Self { dentry, mount: Address(0), stored: dentry }
    }
}

/// Whether something may be done. Even views are of a place as it is mounted, and odd ones as it is stored.
#[derive(Clone, Copy)]
pub(crate) struct Question {
    places: [Place; 2],
    action: u32,
    first_view: u32,
    last_view: u32,
    swaps: u32,
}

impl Question {
    #[inline(always)]
    pub(crate) fn about(action: u32, place: Place) -> Self {
        Self { places: [place; 2], action, first_view: (place.mount.0 == 0).into(), last_view: 1, swaps: 0 }
    }

    /// A folder may not be moved if that would take the files in it out of a pattern.
    #[inline(always)]
    pub(crate) fn moved_to(self, place: Place, swaps: bool) -> Self {
        Self { places: [self.places[0], place], last_view: 3, swaps: swaps.into(), ..self }
    }
}

/// A judgement under way, which must outlast a tail call.
#[repr(C)]
struct Walk {
    question: Question,
    climb: Climb,
    view: u32,
    state: u32,
    /// Where the rest of the current name lies in the refusal's path, or [`NO_NAME`].
    unread: usize,
    /// What the first two views came to.
    classes: [u16; 2],
    refusal: Refusal,
}

/// The hook's answer. What cannot be judged is refused. `again` holds the calling program.
#[inline(always)]
pub(crate) fn judge(context: &LsmContext, again: &ProgramArray, ask: impl FnOnce() -> Option<Question>) -> i32 {
    let thread = bpf_get_current_pid_tgid();
    let denial = if setting!(SETTINGS.enforces) == 0 { ALLOW } else { REFUSE };
    // SAFETY: only this thread uses its entry.
    let own = || WALKS.get_ptr_mut(thread).map(|walk| unsafe { &mut *walk });
    if own().is_none() {
        let Some(question) = ask() else { return ALLOW };
        let Some(blank) = BLANK.get(0) else { return denial };
        _ = WALKS.insert(thread, blank, 0);
        let Some(walk) = own() else { return denial };
        walk.question = question;
        walk.begin(question.first_view);
    }
    let Some(walk) = own() else { return denial };
    let is_allowed = walk.proceed().unwrap_or_else(|| {
        // SAFETY: the program is this one.
        unsafe { again.tail_call(context, 0) };
        walk.question.action = action::TOO_DEEP;
        false
    });
    if !is_allowed {
        walk.report();
    }
    _ = WALKS.remove(thread);
    if is_allowed { ALLOW } else { denial }
}

impl Walk {
    #[inline(always)]
    fn begin(&mut self, view: u32) {
        let place = if view < 2 { self.question.places[0] } else { self.question.places[1] };
        let (dentry, mount) = if view & 1 == 0 { (place.dentry, place.mount) } else { (place.stored, Address(0)) };
        (self.climb, self.view, self.refusal.length) = (Climb::at(dentry, mount), view, 0);
        (self.state, self.unread) = ((self.question.last_view > 1).into(), NO_NAME);
    }

    /// Whether it is allowed, or `None` if there is more to read.
    #[inline(always)]
    fn proceed(&mut self) -> Option<bool> {
        for _ in 0..STEPS_A_CALL {
            if afresh(&self.unread) == NO_NAME {
                match self.climb.step() {
                    Step::Name(name) => self.copy(name),
                    Step::Mount => {}
                    Step::Root if self.passes() != Some(true) => return Some(false),
                    Step::Root if self.view == self.question.last_view => return Some(true),
                    Step::Root => self.begin(self.view + 1),
                }
            }
            if self.read().is_none() {
                return Some(false);
            }
        }
        None
    }

    #[inline(always)]
    fn copy(&mut self, name: Address) {
        let start = (afresh(&self.refusal.length) as usize).min(PATH_ROOM);
        let text = &mut self.refusal.path[start..start + NAME_LIMIT];
        // SAFETY: `text` has that much room, and the helper checks the source.
        let length =
            unsafe { generated::bpf_probe_read_kernel_str(text.as_mut_ptr().cast(), NAME_LIMIT as u32, name.0 as _) };
        self.unread = start;
        if start < PATH_ROOM {
            self.refusal.length = (start as u64).wrapping_add(length as u64);
        }
    }

    /// Feeds the automaton the next piece of the current name, if there is one.
    #[inline(always)]
    fn read(&mut self) -> Option<()> {
        let start = afresh(&self.unread);
        if start > self.refusal.path.len() - BYTES_A_STEP {
            return Some(());
        }
        let mut state = afresh(&self.state);
        self.unread = start + BYTES_A_STEP;
        for offset in 0..BYTES_A_STEP {
            let byte = self.refusal.path[start + offset];
            if byte == 0 {
                (self.state, self.unread) = (next(state, b'/')?, NO_NAME);
                return Some(());
            }
            state = next(state, byte)?;
        }
        self.state = state;
        Some(())
    }

    /// Ends the view, and tells whether it gave no reason to refuse.
    #[inline(always)]
    fn passes(&mut self) -> Option<bool> {
        // A link or rename stays within one file system.
        let inode = self.question.places[0].stored.follow(setting!(SETTINGS.dentry_inode));
        let device: u32 = if self.view & 1 == 0 { 0 } else { inode.follow(at!(inode_sb)).read(at!(sb_dev)) };
        let [first, second, third, fourth] = device.to_le_bytes();
        let state = next(next(next(next(next(self.state, END)?, first)?, second)?, third)?, fourth)?;
        let class = STATES.get(state)?.class;
        let before = if self.view & 1 == 0 { &mut self.classes[0] } else { &mut self.classes[1] };
        if self.view < 2 {
            *before = class;
            return Some(class != DENIED);
        }
        Some(*before == class || *before == 0 && self.question.swaps == 0)
    }

    #[inline(always)]
    fn report(&mut self) {
        let (mut local, namespace) = (bpf_pidns_info { pid: 0, tgid: 0 }, setting!(SETTINGS.pid_namespace));
        let Refusal { process, .. } = &mut self.refusal;
        // SAFETY: each helper writes no more than the size that it is given.
        unsafe {
            let size = size_of_val(&local) as u32;
            generated::bpf_get_ns_current_pid_tgid(namespace.device, namespace.inode, &raw mut local, size);
            generated::bpf_get_current_comm(process.as_mut_ptr().cast(), process.len() as u32);
        }
        (self.refusal.action, self.refusal.pid) = (self.question.action, local.tgid);
        _ = REFUSALS.output::<Refusal>(&self.refusal, 0);
    }
}

#[inline(always)]
fn next(state: u32, byte: u8) -> Option<u32> {
    STATES.get(state).map(|state| state.next[usize::from(byte)].into())
}

/// Reads from memory and not from a register, which gives the verifier one range instead of one for each path.
#[inline(always)]
fn afresh<T: Copy>(field: &T) -> T {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(field) }
}
