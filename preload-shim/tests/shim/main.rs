//! Runs real programs under the shim, against a small receiver.

#![expect(clippy::unwrap_used, reason = "these are tests")]

mod files;
mod network;
mod processes;
mod receiver;
mod safety;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use receiver::{Event, Receiver};
use sentinel_ebpf::{Gate, kind};

/// A folder with some fake secrets, and a receiver.
struct Home {
    receiver: Receiver,
    path: PathBuf,
    _folder: tempfile::TempDir,
}

impl Home {
    fn new() -> Self {
        Self::behind(Gate { enforces: 1, ..bytemuck::Zeroable::zeroed() })
    }

    fn behind(gate: Gate) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap();
        for name in [".env", ".ssh/deploy", ".ssh/old/backup", "plain.txt"] {
            receiver::write(&path.join(name), "fake\n");
        }
        Self { receiver: Receiver::start(gate), path, _folder: folder }
    }

    /// A command with no shim.
    fn command(&self, words: &[&str]) -> Command {
        let node = std::env::var("SENTINEL_TEST_NODE").unwrap_or("/usr/bin".into());
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).env_clear().env("PATH", format!("{node}:/usr/bin:/bin:/usr/local/bin:/usr/sbin"));
        command.env("HOME", &self.path).current_dir(&self.path).stdin(Stdio::null());
        command
    }

    /// The output of a watched command that must succeed and lose no event.
    fn run(&self, words: &[&str]) -> String {
        let output = succeed(self.receiver.watch(&mut self.command(words)));
        assert_eq!(self.receiver.shared.take_lost(), 0);
        output
    }

    fn events(&self, words: &[&str]) -> Vec<Event> {
        self.receiver.take();
        self.run(words);
        self.receiver.take()
    }

    /// The files here whose opens a command reported.
    fn opens(&self, words: &[&str]) -> Vec<String> {
        let events = self.events(words);
        let paths = of_kind(&events, kind::OPEN).map(|event| event.resolved(1));
        paths.filter_map(|path| Some(path.strip_prefix(&self.path).ok()?.display().to_string())).collect()
    }

    /// Builds one of `programs/` as `./NAME`.
    fn compile(&self, name: &str, options: &[&str]) {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/shim/programs/{name}.c"));
        succeed(self.command(&["gcc", "-D_GNU_SOURCE", "-pthread", "-w", "-o", name]).arg(source).args(options));
    }
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{command:?}: {}\n{text}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    text
}

fn of_kind(events: &[Event], kind: u8) -> impl Iterator<Item = &Event> {
    events.iter().filter(move |event| event.header.kind == kind.into())
}

/// The exec of the program with this name.
fn exec_of<'a>(events: &'a [Event], name: &str) -> &'a Event {
    of_kind(events, kind::EXEC).find(|event| Path::new(&event.strings()[0]).ends_with(name)).expect(name)
}

impl Event {
    fn strings(&self) -> Vec<String> {
        String::from_utf8_lossy(&self.bytes).split_terminator('\0').map(String::from).collect()
    }

    /// The path that follows some strings.
    fn resolved(&self, after: usize) -> PathBuf {
        ["/".into()].iter().chain(self.strings()[after..].iter().rev()).collect()
    }
}
