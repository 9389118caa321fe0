use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};

use preload_protocol::kind::UNFOLLOWED;
use preload_protocol::reason;
use sentinel_ebpf::{FileId, flag, kind};

use crate::receiver::{Event, LIBRARY};
use crate::{Home, exec_of, of_kind};

/// Every process but the first is forked once before it does anything, and every one exits once.
pub(crate) fn assert_whole_tree(events: &[Event]) {
    let mut living = HashSet::from([events[0].header.pid]);
    for (index, Event { header, .. }) in events.iter().enumerate() {
        assert!(living.contains(&header.pid), "event {index} is from a stranger: {header:?}");
        match header.kind as u8 {
            kind::FORK => assert!(living.insert(header.number), "forked twice"),
            kind::EXIT => _ = living.remove(&header.pid),
            _ => {}
        }
    }
    assert!(living.is_empty(), "{living:?} never exited");
}

fn output(events: &[Event], channel: FileId) -> String {
    let pieces = of_kind(events, kind::OUTPUT).filter(|event| event.header.file == channel);
    pieces.map(|event| String::from_utf8_lossy(&event.bytes)).collect()
}

#[test]
fn a_pipeline_shares_its_pipe() {
    let home = Home::new();
    for shell in ["sh", "bash"] {
        let events = home.events(&[shell, "-c", "cat .env | tr 'a b' z; true"]);
        assert_whole_tree(&events);
        let (cat, tr) = (exec_of(&events, "cat"), exec_of(&events, "tr"));
        assert_eq!((cat.header.streams[1], tr.header.streams[0].device), (tr.header.streams[0], FileId::PIPE));
        assert_eq!(tr.resolved(1), home.path);
        let arguments = of_kind(&events, kind::ARGUMENTS).find(|event| event.header.pid == tr.header.pid);
        assert_eq!(arguments.unwrap().strings(), ["tr", "a b", "z"]);
    }
}

#[test]
fn every_way_to_start_a_program_keeps_the_shim_in_an_emptied_environment() {
    let home = Home::new();
    home.compile("starts", &[]);
    let printed = home.run(&["./starts"]);
    let events = home.receiver.take();
    assert_eq!(printed, "/the gate's.pem 1 2 3 4 5 6\n".repeat(17));
    assert_eq!(of_kind(&events, kind::OPEN).filter(|open| open.strings()[0] == ".env").count(), 17);
    assert_whole_tree(&events);
}

#[test]
fn a_programs_own_settings_are_kept() {
    let printed = Home::new().run(&["env", "-i", "LD_PRELOAD=libm.so.6", "SSL_CERT_FILE=own", "env", "env"]);
    let lines: Vec<_> = printed.lines().filter(|line| !line.starts_with("SENTINEL_SHIM")).collect();
    assert_eq!(lines, ["SSL_CERT_FILE=own", &format!("LD_PRELOAD={}:libm.so.6", LIBRARY.display())]);
}

#[test]
fn long_arguments_and_environments_pass_whole() {
    let home = Home::new();
    let script = "import os; os.execve('/bin/true', ['x' * 100_000] * 3, {f'V{n}': '' for n in range(20_000)})";
    let events = home.events(&["python3", "-c", script]);
    let last = of_kind(&events, kind::ARGUMENTS).skip(1).map(|event| event.bytes.len());
    assert_eq!(last.sum::<usize>(), 300_003);
}

#[test]
fn the_agent_is_the_exec_chain_and_its_own_relaunches() {
    let script = "const run = require('child_process').execFileSync, self = process.execPath;
        run(self, ['-e', '1'], {env: {}}); run('sh', ['-c', self + ' -e 2'], {env: {}})";
    let events = Home::new().events(&["env", "node", "-e", script]);
    let agents: Vec<_> = of_kind(&events, kind::EXEC).map(|exec| exec.header.flags & flag::AGENT != 0).collect();
    assert_eq!(agents, [true, true, true, false, false]);
    assert_whole_tree(&events);
}

#[test]
fn what_the_agent_reads_is_tied_to_the_command() {
    let node = "child_process.exec('cat .env', {env: {}}, () => fs.readFileSync('plain.txt'))";
    let pipe = "import subprocess; subprocess.check_output(['cat', '.env'])";
    let terminal = "import os, pty\npid, end = pty.fork()\nif not pid: os.execlp('cat', 'cat', '.env')\nos.wait(); os.read(end, 99)";
    for (words, device, text) in [
        (["node", "-e", node], FileId::SOCKETS, "fake\n"),
        (["python3", "-c", pipe], FileId::PIPE, "fake\n"),
        (["python3", "-c", terminal], FileId::TERMINAL, "fake\r\n"),
    ] {
        let events = Home::new().events(&words);
        let channel = exec_of(&events, "cat").header.streams[1];
        assert_eq!((channel.device, output(&events, channel).as_str()), (device, text));
        assert_eq!(of_kind(&events, kind::OUTPUT).count(), 1);
        assert_whole_tree(&events);
    }
}

#[test]
fn a_killed_process_is_reported_by_its_parent() {
    assert_whole_tree(&Home::new().events(&["sh", "-c", "sh -c 'kill -9 $$'; true"]));
}

#[test]
fn a_program_that_cannot_be_followed_is_named() {
    let home = Home::new();
    home.compile("hello", &["-static"]);
    fs::write(home.path.join("script"), "#! ./hello\n").unwrap();
    fs::set_permissions(home.path.join("script"), fs::Permissions::from_mode(0o755)).unwrap();
    let named = |words: &[&str]| -> Vec<_> {
        let events = home.events(words);
        let same = |event: &Event| of_kind(&events, kind::EXEC).any(|exec| exec.header.pid == event.header.pid);
        let named = of_kind(&events, UNFOLLOWED).filter(|event| same(event));
        named.map(|event| (event.strings().remove(0), event.header.number)).collect()
    };
    let hello = [("./hello".to_owned(), reason::STATIC)];
    assert_eq!(named(&["sh", "-c", "./hello; cat plain.txt"]), hello);
    assert_eq!(named(&["env", "PATH=/nowhere:.", "hello"]), hello);
    assert_eq!(named(&["python3", "-c", "import os; os.posix_spawn('./hello', ['hello'], {}); os.wait()"]), hello);
    assert_eq!(named(&["env", "./script"]), [("./script".to_owned(), reason::STATIC)]);

    // Only root can give a file away. For anyone else, the system's `mount` is set-uid.
    home.compile("hello", &[]);
    let is_root = chown(home.path.join("hello"), Some(54321), None).is_ok();
    fs::set_permissions(home.path.join("hello"), fs::Permissions::from_mode(0o4755)).unwrap();
    let program = if is_root { "./hello" } else { "/usr/bin/mount" };
    assert_eq!(named(&["env", program, "--version"]), [(program.to_owned(), reason::PRIVILEGED)]);
}

#[test]
fn git_works() {
    let script = "git init -q . && git add plain.txt && git -c user.name=a -c user.email=a@b.test commit -qm first \
        && git clone -q . copy && cat copy/plain.txt";
    let home = Home::new();
    assert_eq!(home.run(&["sh", "-c", script]), "fake\n");
    assert!(of_kind(&home.receiver.take(), kind::MOVE).count() > 0);
}
