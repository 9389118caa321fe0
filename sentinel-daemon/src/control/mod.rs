//! The control socket between `run` and the daemon: one JSON message a line.

mod client;
mod server;

use std::io::{BufRead, Read, Write};
use std::path::PathBuf;

use anyhow::Result;
pub(crate) use client::connect;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub(crate) use server::serve;

use crate::account::Account;
use crate::record::{Event, Tally};

const SOCKET: &str = "control.sock";
const MESSAGE_LIMIT: u64 = 16 << 20;

/// Asks for a cgroup to be guarded. The sender's folder, environment and namespaces are the group's.
/// It then shuts down its side of the socket once the command has ended.
#[derive(Serialize, Deserialize)]
pub(crate) struct Watch {
    pub(crate) cgroup: PathBuf,
    pub(crate) account: Account,
    /// The text of the configuration.
    pub(crate) config: String,
    /// The certificates that servers are verified with, as PEM.
    pub(crate) roots: String,
    /// A folder to remove when the group's last process has gone.
    pub(crate) scratch: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    /// The guard is up. The group must trust this certificate.
    Ready {
        authority: String,
    },
    Failed(String),
    Event(Box<Event>),
    /// The command has ended. `lingering` says that it left processes behind, which stay guarded.
    Ended {
        tally: Tally,
        lingering: bool,
    },
}

pub(crate) fn send(mut socket: impl Write, message: &impl Serialize) -> Result<()> {
    Ok(socket.write_all(format!("{}\n", serde_json::to_string(message)?).as_bytes())?)
}

/// The next message, or `None` if the other side has gone.
pub(crate) fn receive<T: DeserializeOwned>(socket: &mut impl BufRead) -> Option<T> {
    let mut line = String::new();
    socket.take(MESSAGE_LIMIT).read_line(&mut line).ok()?;
    serde_json::from_str(&line).ok()
}
