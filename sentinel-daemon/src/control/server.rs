//! The daemon's side of the control socket. Each connection is one guarded group, on a thread of its own.

use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::{process, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use parking_lot::Mutex;

use super::{Reply, Watch, receive, send};
use crate::daemon::Daemon;
use crate::group::Group;

/// Serves the listening socket on standard input until the last group has ended.
pub(crate) fn serve(state: &Path) -> Result<()> {
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    // A damaged state folder is reported to the `run` that is waiting, where the user sees it.
    let daemon = Arc::new(Daemon::start(state).map(Arc::new));
    let connections = Arc::new(Mutex::new(0_usize));
    loop {
        let (socket, _) = listener.accept().context("cannot accept on the control socket")?;
        *connections.lock() += 1;
        let (daemon, connections) = (daemon.clone(), connections.clone());
        thread::Builder::new().name("group".into()).spawn(move || {
            converse(&socket, &daemon);
            let mut connections = connections.lock();
            *connections -= 1;
            if *connections == 0 {
                process::exit(0);
            }
        })?;
    }
}

fn converse(socket: &UnixStream, daemon: &Result<Arc<Daemon>>) {
    let (replies, queue) = sync_channel(1024);
    thread::scope(|scope| {
        scope.spawn(move || {
            for reply in queue {
                let is_last = matches!(reply, Reply::Failed(_) | Reply::Ended { .. });
                if send(socket, &reply).is_err() || is_last {
                    break;
                }
            }
        });
        if let Err(error) = guard(socket, daemon, &replies) {
            _ = replies.send(Reply::Failed(format!("{error:#}")));
        }
    });
}

fn guard(socket: &UnixStream, daemon: &Result<Arc<Daemon>>, replies: &SyncSender<Reply>) -> Result<()> {
    let peer = getsockopt(socket, PeerCredentials)?;
    ensure!(peer.uid() == 0, "only root may use the control socket");
    let watch: Watch = receive(&mut BufReader::new(socket)).context("the daemon is of another version")?;
    let daemon = daemon.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?;
    let (group, gate) = Group::start(daemon, watch, peer.pid(), replies.clone())?;
    _ = replies.send(Reply::Ready { authority: daemon.authority.certificate().to_owned() });

    group.observe_until(Some(socket.as_fd()));
    let lingering = !group.cgroup.is_empty();
    let end = || _ = replies.send(Reply::Ended { tally: group.reporter.tally(), lingering });
    if lingering {
        group.reporter.flush();
        end();
        group.observe_until(None);
    }
    gate.close();
    group.finish();
    end();
    Ok(())
}
