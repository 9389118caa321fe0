use std::process::Command;

use sentinel_ebpf::kind;

use crate::processes::assert_whole_tree;
use crate::receiver::LIBRARY;
use crate::{Home, of_kind, succeed};

#[test]
fn hooks_survive_hostile_conditions_without_allocating() {
    let home = Home::new();
    home.compile("hardship", &[]);
    let opens: usize = home.run(&["./hardship"]).trim().parse().unwrap();
    let events = home.receiver.take();
    assert_eq!(of_kind(&events, kind::OPEN).filter(|open| open.strings()[0] == ".env").count(), opens);
    assert_whole_tree(&events);
}

#[test]
fn an_ordinary_open_makes_no_other_system_call() {
    let home = Home::new();
    home.compile("ordinary", &[]);
    assert_eq!(home.run(&["./ordinary"]), "opened\n");
}

#[test]
fn address_sanitizer_and_jemalloc_run_normally() {
    let home = Home::new();
    for options in [&["-fsanitize=address"][..], &["-fsanitize=address", "-static-libasan"], &["-l:libjemalloc.so.2"]] {
        home.compile("opens", &[&["-Wl,--no-as-needed"], options].concat());
        assert_eq!(home.opens(&["./opens"]), [".env"; 9], "{options:?}");
    }
    assert_eq!(home.opens(&["env", "LD_PRELOAD=libjemalloc.so.2", "python3", "-c", "open('.env')"]), [".env"]);
}

#[test]
fn the_library_needs_no_allocator_and_no_lock() {
    let imports = succeed(Command::new("nm").args(["-D", "--undefined-only"]).arg(&*LIBRARY));
    assert!(imports.contains("dlsym") && !imports.contains("alloc") && !imports.contains("pthread"), "{imports}");
}

#[test]
fn an_event_with_no_descriptor_to_go_through_is_counted() {
    let script = "from resource import *; setrlimit(RLIMIT_NOFILE, (4, 4)); open('.env').close()";
    let home = Home::new();
    succeed(home.receiver.watch(&mut home.command(&["python3", "-c", script])));
    assert_eq!(home.receiver.shared.take_lost(), 1);
}

#[test]
fn a_daemon_that_stops_reading_holds_the_group_up_once_and_learns_what_it_lost() {
    let home = Home::new();
    let stopped = home.receiver.events.lock().unwrap();
    succeed(home.receiver.watch(&mut home.command(&["bash", "-c", "for n in {1..2000}; do : < .env; done"])));
    drop(stopped);
    let (queued, lost) = (home.receiver.take().len() as u64, home.receiver.shared.take_lost());
    assert!(lost > 0);
    assert_eq!(queued + lost, 2000 + ["arguments", "exec", "exit"].len() as u64);
}
