//! The least that a daemon must do for the shim.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;

use preload_protocol::{EVENT_LIMIT, EVENTS, FOLDER_VARIABLE, SHARED, Shared, head, tail};
use sentinel_ebpf::clue::Bit;
use sentinel_ebpf::{Gate, Header};
use tempfile::TempDir;

/// The library as it is shipped, in a target folder that the running cargo has not locked.
pub(crate) static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = std::env::current_exe().expect("a path");
    let target = program.ancestors().nth(3).expect("a target folder").join("shim-tests");
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--quiet", "--package", "preload-shim", "--profile", "shim", "--target-dir"]).arg(&target);
    // A test that has moved into a namespace was started by one that has built it.
    assert!(std::env::var_os("SHIM_TEST_INSIDE").is_some() || build.status().expect("cargo").success());
    target.join("shim/libsentinel_shim.so")
});

pub(crate) struct Event {
    pub(crate) header: Header,
    pub(crate) bytes: Vec<u8>,
}

pub(crate) struct Receiver {
    pub(crate) shared: &'static Shared,
    pub(crate) folder: TempDir,
    socket: Arc<UnixDatagram>,
    /// While this is held, nothing is read.
    pub(crate) events: Arc<Mutex<Vec<Event>>>,
}

impl Receiver {
    pub(crate) fn start(gate: Gate) -> Self {
        let folder = tempfile::tempdir().expect("a folder");
        let file = File::create_new(folder.path().join(SHARED)).expect("a file");
        file.set_len(size_of::<Shared>() as u64).expect("room");
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the file is new, zeros are a valid `Shared`, and the mapping is never removed.
        let shared = unsafe {
            let memory = libc::mmap(0 as _, size_of::<Shared>(), access, libc::MAP_SHARED, file.as_raw_fd(), 0);
            assert_ne!(memory, libc::MAP_FAILED);
            &mut *memory.cast::<Shared>()
        };
        assert!(shared.configure(gate, [(&b"SSL_CERT_FILE"[..], &b"/the gate's.pem"[..])]));
        shared.clues.set(Bit::prefix(head(b".env"), 4));
        shared.clues.set(Bit::name(head(b"credentials"), 11));
        shared.clues.set(Bit::suffix(tail(b".pem"), 4));
        shared.clues.set(Bit::folder(head(b".ssh")));

        let socket = Arc::new(UnixDatagram::bind(folder.path().join(EVENTS)).expect("a socket"));
        socket.set_nonblocking(true).expect("a socket");
        let events = Arc::<Mutex<_>>::default();
        let (reader, list) = (Arc::downgrade(&socket), events.clone());
        thread::spawn(move || {
            while let Some(socket) = reader.upgrade() {
                // SAFETY: it is given one `pollfd`.
                unsafe { libc::poll(&mut libc::pollfd { fd: socket.as_raw_fd(), events: 1, revents: 0 }, 1, 20) };
                drain(&socket, &mut list.lock().expect("a lock"));
            }
        });
        Self { shared, folder, socket, events }
    }

    /// Has a command load the shim, as the guarded one.
    pub(crate) fn watch<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        self.shared.first.store(0, std::sync::atomic::Ordering::SeqCst);
        command.env("LD_PRELOAD", &*LIBRARY).env(FOLDER_VARIABLE, self.folder.path())
    }

    /// All that has been queued since the last call.
    pub(crate) fn take(&self) -> Vec<Event> {
        let mut events = self.events.lock().expect("a lock");
        drain(&self.socket, &mut events);
        std::mem::take(&mut events)
    }
}

fn drain(socket: &UnixDatagram, events: &mut Vec<Event>) {
    let mut buffer = vec![0; EVENT_LIMIT];
    while let Ok(length) = socket.recv(&mut buffer) {
        let (header, bytes) = buffer[..length].split_at(size_of::<Header>());
        events.push(Event { header: bytemuck::pod_read_unaligned(header), bytes: bytes.to_vec() });
    }
}

pub(crate) fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, text)).expect("a file");
}
