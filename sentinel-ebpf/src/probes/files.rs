//! Reports opens of files that may hold secrets, and the links and renames that could disguise one.

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::helpers::generated::{bpf_probe_read_kernel_str, bpf_probe_read_user_str};
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray};
use aya_ebpf::programs::RawTracePointContext;
use sentinel_ebpf::clue::{self, Bit, Piece};
use sentinel_ebpf::{CALL_NUMBERS, COPY_LIMIT, Call, flag, kind};

use crate::event::{Draft, pid};
use crate::kernel::{Address, Climb, FIFO, OFFSETS, REGULAR, Step, Typed, at, is_watched, setting};
use crate::processes;

/// Five folders, and the mounts between them.
const NEAREST_STEPS: usize = 8;
const PATH_LIMIT: usize = 4096;
const AT_FDCWD: u32 = -100_i32 as u32;
const X32_CALL: u32 = 0x4000_0000;

#[map]
static CALLS: Array<Call> = Array::with_max_entries(2 * CALL_NUMBERS, 0);
#[map]
static CLUES: Array<u64> = Array::with_max_entries(clue::WORDS, 0);
/// The inodes of known secret and tainted files, under whatever name. Devices are left out: `stat` renumbers some.
#[map]
static KNOWN: HashMap<u64, u8> = HashMap::with_max_entries(65536, BPF_F_NO_PREALLOC);
/// The files that the group has lately written, which may have been made from a secret.
#[map]
static WRITTEN: LruHashMap<u64, u8> = LruHashMap::with_max_entries(16384, 0);
#[map]
static NAME: PerCpuArray<Name> = PerCpuArray::with_max_entries(1, 0);

#[raw_tracepoint]
fn sys_exit(context: RawTracePointContext) -> i32 {
    if is_watched() {
        returned(&context);
    }
    0
}

#[inline(always)]
fn returned(context: &RawTracePointContext) -> Option<()> {
    let result = u32::try_from(context.arg::<i64>(1)).ok()?;
    let (typed, registers) = (Typed::task(), Typed::registers());
    let number = registers.read::<u32>(at!(regs_number)) & !X32_CALL;
    let compat = typed.read::<u32>(at!(task_compat)) & at!(compat_mask) != 0;
    let call =
        *CALLS.get(number.min(CALL_NUMBERS - 1) + u32::from(compat) * CALL_NUMBERS).filter(|call| call.kind != 0)?;
    let (task, registers) = (Address::task(), Address(context.arg(0)));
    let argument = |index: u8| match index {
        4.. => 0,
        _ if compat => registers.read::<u32>(setting!(OFFSETS.regs_arguments[1][usize::from(index & 3)])).into(),
        _ => registers.read::<u64>(setting!(OFFSETS.regs_arguments[0][usize::from(index & 3)])),
    };
    match call.kind {
        kind::OPEN => opened(Address::descriptor(result), result, argument(call.path))?,
        kind::MOVE => {
            let draft = Draft::start(kind::MOVE)?;
            draft.push_user(argument(call.path));
            draft.push_user(argument(call.new_path));
            draft.climb = Climb::from(match argument(call.new_folder) as u32 {
                folder if call.new_folder > 3 || folder == AT_FDCWD => task.follow(at!(task_fs)).member(at!(fs_pwd)),
                folder => Address::descriptor(folder).member(at!(file_path)),
            });
        }
        kind::OUTPUT if result > 0 && processes::is_agent() => {
            return processes::read(Address::descriptor(argument(0) as u32), argument(1), call.path, result);
        }
        _ => return None,
    }
    Draft::resolve_and_send(context);
    None
}

/// Starts an event if the file may hold secrets, or carry them from one process to another.
#[inline(always)]
fn opened(file: Address, descriptor: u32, asked: u64) -> Option<()> {
    let inode = file.follow(at!(file_inode));
    let file_type = inode.file_type();
    if file_type != REGULAR && file_type != FIFO {
        return None;
    }
    let (number, path) = (inode.read::<u64>(at!(inode_ino)), file.member(at!(file_path)));
    let access = file.read::<u32>(at!(file_mode)) as u16 & (flag::READS | flag::WRITES);
    let is_new = KNOWN.get_ptr(number).is_none();
    if access & flag::WRITES != 0 {
        _ = WRITTEN.insert(number, 1, 0);
    } else if file_type == REGULAR && is_new && WRITTEN.get_ptr(number).is_none() {
        // SAFETY: as for the draft.
        let name = unsafe { &mut *NAME.get_ptr_mut(0)? };
        // The name that was asked for is one more clue, never the judge: `.env` may be a symlink to any name.
        if !name.suspects(path) && !name.suspects_asked(asked) {
            return None;
        }
    }
    let draft = Draft::start(kind::OPEN)?;
    draft.header.number = descriptor;
    draft.header.flags |= access;
    draft.header.size = inode.read(at!(inode_size));
    draft.header.file = file.file_id();
    draft.add_streams();
    // It may be gone before the daemon can read it. A command is then tainted; the agent's reads are copied instead.
    if is_new && (file_type == FIFO || draft.header.size <= COPY_LIMIT) && processes::is_agent() {
        processes::copy_reads(&draft.header.file);
    }
    draft.push_user(asked);
    draft.climb = Climb::from(path);
    Some(())
}

/// Room to look at one name. The zeros before it pad the ending of a short one.
#[repr(C)]
struct Name {
    zeros: Piece,
    head: Piece,
    rest: [u8; PATH_LIMIT],
    /// The latest folder that held no clue, and the process that it was looked at for.
    harmless: (u64, u64, u64),
    harmless_for: u32,
}

impl Name {
    /// Whether the file's own name or one of its nearest folders is a clue.
    #[inline(always)]
    fn suspects(&mut self, path: Address) -> bool {
        let mut climb = Climb::from(path);
        // A file that is mounted by itself, as Docker's secrets are, has its name at the mount point.
        let mut step = climb.step();
        if matches!(step, Step::Mount) {
            step = climb.step();
        }
        let Step::Name(name) = step else { return false };
        let length = self.copy(bpf_probe_read_kernel_str, name.0, 256);
        if self.is_clue(length) {
            return true;
        }
        // A search opens many files in one folder, whose own folders need only one look.
        let folder = climb.place();
        if folder == self.harmless && pid() == self.harmless_for {
            return false;
        }
        for _ in 0..NEAREST_STEPS {
            match climb.step() {
                Step::Name(folder) => {
                    self.copy(bpf_probe_read_kernel_str, folder.0, size_of::<Piece>() + 1);
                    if is_set(Bit::folder(self.head)) {
                        return true;
                    }
                }
                Step::Mount => {}
                Step::Root => break,
            }
        }
        (self.harmless, self.harmless_for) = (folder, pid());
        false
    }

    /// Whether the last component of the path at `asked` is a clue.
    #[inline(always)]
    fn suspects_asked(&mut self, asked: u64) -> bool {
        const SLASHES: u64 = u64::from_ne_bytes([b'/'; 8]);
        const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
        let length = self.copy(bpf_probe_read_user_str, asked, PATH_LIMIT);
        let mut start = 0;
        for back in [0, 8, 16, 24, 32] {
            let end = length.wrapping_sub(back);
            if end >= PATH_LIMIT {
                break;
            }
            let word = self.word_before(end) ^ SLASHES;
            let slashes = !(((word & LOW_BITS) + LOW_BITS) | word | LOW_BITS);
            if slashes != 0 {
                start = end - (slashes.leading_zeros() / 8) as usize;
                break;
            }
        }
        let length =
            if start == 0 { length } else { self.copy(bpf_probe_read_user_str, asked.wrapping_add(start as u64), 256) };
        self.is_clue(length)
    }

    /// Takes in at most `limit` bytes of a string with one of the kernel's two helpers, and gives its length.
    #[inline(always)]
    fn copy(&mut self, helper: StringCopy, string: u64, limit: usize) -> usize {
        self.head = [0; 2];
        // SAFETY: `head` and `rest` hold more than `limit` bytes, and the helper checks the source.
        let copied = unsafe { helper((&raw mut self.head).cast(), limit as u32, string as _) };
        (copied - 1) as usize & (PATH_LIMIT - 1)
    }

    #[inline(always)]
    fn is_clue(&self, length: usize) -> bool {
        let tail = [self.word_at(length), self.word_before(length)];
        // Older verifiers cannot tell where a loop over a slice ends, so each length is written out.
        macro_rules! has_affix {
            ($index:literal) => {
                is_set(Bit::prefix(self.head, clue::LENGTHS[$index]))
                    || is_set(Bit::suffix(tail, clue::LENGTHS[$index]))
            };
        }
        is_set(Bit::name(self.head, length)) || has_affix!(0) || has_affix!(1) || has_affix!(2)
    }

    /// The eight bytes of the name that end at `end`.
    #[inline(always)]
    fn word_before(&self, end: usize) -> u64 {
        self.word_at(end + 8)
    }

    #[inline(always)]
    fn word_at(&self, offset: usize) -> u64 {
        // SAFETY: callers keep `offset` within `PATH_LIMIT + 8`. BPF loads from map memory need no alignment.
        unsafe { core::ptr::read_volatile(core::ptr::from_ref(self).byte_add(offset).cast()) }
    }
}

type StringCopy = unsafe fn(*mut core::ffi::c_void, u32, *const core::ffi::c_void) -> i64;

#[inline(always)]
fn is_set(bit: Bit) -> bool {
    CLUES.get(bit.word).is_some_and(|word| word & bit.mask != 0)
}
