//! Joins the daemon of a state folder, starting it if there is none.

use std::fs::{self, Permissions};
use std::io::BufReader;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::{Reply, SOCKET, Watch, receive, send};
use crate::state::State;

const PATIENCE: Duration = Duration::from_secs(10);

/// Has the daemon guard a group. Gives the socket and the certificate that the group must trust.
pub(crate) fn connect(state: &State, watch: &Watch, show: impl Fn(Reply)) -> Result<(BufReader<UnixStream>, String)> {
    let (start, mut has_started) = (Instant::now(), false);
    while start.elapsed() < PATIENCE {
        // A daemon holds the lock for as long as it lives.
        let lock = state.private_file("daemon.lock")?;
        let socket = match lock.try_lock() {
            Ok(()) if has_started => break,
            Ok(()) => {
                has_started = true;
                Some(start_daemon(state, lock).context("cannot start the daemon")?)
            }
            Err(_) => UnixStream::connect(state.entry(SOCKET)).ok(),
        };
        if let Some(mut socket) = socket.filter(|socket| send(socket, watch).is_ok()).map(BufReader::new) {
            while let Some(reply) = receive(&mut socket) {
                match reply {
                    Reply::Ready { authority } => return Ok((socket, authority)),
                    Reply::Failed(reason) => bail!(reason),
                    other => show(other),
                }
            }
        }
        // The daemon was just starting or just leaving.
        thread::sleep(Duration::from_millis(5));
    }
    bail!("the daemon does not answer: see {}", state.path().join("daemon.log").display())
}

/// The daemon gets the listening socket as its input and the lock as its output, so there is nothing to wait for.
fn start_daemon(state: &State, lock: fs::File) -> Result<UnixStream> {
    let path = state.entry(SOCKET);
    _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    let socket = UnixStream::connect(&path)?;
    let mut daemon = Command::new("/proc/self/exe");
    daemon.arg0("sentinel").arg("embedded-daemon").arg("--state-dir").arg(state.path());
    daemon.env_clear().current_dir("/");
    daemon.stdin(OwnedFd::from(listener)).stdout(lock).stderr(state.private_file("daemon.log")?);
    // SAFETY: both are plain system calls. The daemon may outlive this terminal and whatever else `run` was handed.
    unsafe {
        daemon.pre_exec(|| {
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
            Ok(nix::unistd::setsid().map(drop)?)
        })
    };
    daemon.spawn()?;
    Ok(socket)
}
