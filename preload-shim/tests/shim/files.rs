use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use preload_protocol::{head, tail};
use sentinel_ebpf::{flag, kind};

use crate::receiver::write;
use crate::{Home, exec_of, of_kind};

#[test]
fn a_secret_file_is_reported_as_the_probes_would() {
    let home = Home::new();
    let events = home.events(&["sh", "-c", "cat plain.txt ./.env; true"]);
    let [open] = of_kind(&events, kind::OPEN).collect::<Vec<_>>()[..] else { panic!("not one open") };
    let (about, cat) = (fs::metadata(home.path.join(".env")).unwrap(), exec_of(&events, "cat").header);
    assert_eq!((open.strings()[0].as_str(), open.resolved(1)), ("./.env", home.path.join(".env")));
    assert_eq!((open.header.pid, open.header.number, open.header.flags), (cat.pid, 3, flag::READS));
    assert_eq!(open.header.file.inode, about.ino());
    assert_eq!(open.header.file.device, libc::major(about.dev()) << 20 | libc::minor(about.dev()));
    assert_eq!(open.header.streams, cat.streams);
}

#[test]
fn every_way_to_open_is_seen() {
    let home = Home::new();
    for options in
        [&["-O0"][..], &["-O2", "-D_FORTIFY_SOURCE=2"], &["-O2", "-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64"]]
    {
        home.compile("opens", options);
        assert_eq!(home.opens(&["./opens"]), [".env"; 9], "{options:?}");
    }
    assert_eq!(home.opens(&["python3", "-c", "open('.env')"]), [".env"]);
    assert_eq!(home.opens(&["node", "-e", "fs.readFileSync('.env'); fs.promises.readFile('.env')"]), [".env"; 2]);
    assert_eq!(home.opens(&["bash", "-c", ": < .env"]), [".env"]);
}

#[test]
fn a_secret_is_seen_under_a_name_made_during_the_watch() {
    for script in [
        "ln -s .env x; cat x",
        "ln -s .env x; sed -n 'r x' plain.txt",
        "ln -s .ssh x; cat x/deploy",
        "cd .ssh; cat deploy",
        "cd .ssh/old; base64 backup",
        "grep -r fake .",
        "tar c .ssh | wc",
        "ln .env x; sed -n 'r x' plain.txt",
        "mv .env x; sed -n 'r x' plain.txt",
        "exec 5< .env; rm .env; base64 /dev/fd/5",
    ] {
        let home = Home::new();
        home.receiver.shared.known.insert(fs::metadata(home.path.join(".env")).unwrap().ino());
        let opens = home.opens(&["bash", "-c", script]);
        let least = if script.contains("grep") {
            3
        } else if script.contains("tar") || script.contains("exec") {
            2
        } else {
            1
        };
        assert!(opens.len() == least && !opens.contains(&"plain.txt".into()), "{script}: {opens:?}");
    }
}

#[test]
fn a_secret_is_seen_under_an_older_name() {
    let home = Home::new();
    symlink(".env", home.path.join("soft")).unwrap();
    assert_eq!(home.opens(&["python3", "-c", "open('soft')"]), [".env"]);
    symlink(".ssh/deploy", home.path.join("streamed")).unwrap();
    assert_eq!(home.opens(&["base64", "streamed"]), [".ssh/deploy"]);

    for name in ["hard", "aliased"] {
        fs::hard_link(home.path.join(".env"), home.path.join(name)).unwrap();
    }
    home.receiver.shared.known.insert(fs::metadata(home.path.join(".env")).unwrap().ino());
    assert_eq!(home.opens(&["base64", "hard"]), ["hard"]);
    assert_eq!(home.opens(&["python3", "-c", "open('aliased')"]), [""; 0]);
    home.receiver.shared.add_name(b"aliased");
    assert_eq!(home.opens(&["python3", "-c", "open('aliased')"]), ["aliased"]);
}

#[test]
fn a_written_file_is_followed_but_not_its_namesake() {
    let home = Home::new();
    write(&home.path.join("other/made"), "");
    let events = home.events(&["sh", "-c", "echo a > made; sed -i s/a/b/ made; cat other/made made"]);
    let opens: Vec<_> = of_kind(&events, kind::OPEN).map(|open| open.header).collect();
    let flags: Vec<_> = opens.iter().map(|open| (open.flags & !flag::AGENT, open.size)).collect();
    assert_eq!(flags, [(flag::WRITES, 0), (flag::READS, 2), (flag::WRITES | flag::READS, 0), (flag::READS, 2)]);
    assert_eq!((opens[0].file, opens[2].file), (opens[1].file, opens[3].file));
    let moved = of_kind(&events, kind::MOVE).next().unwrap();
    assert_eq!((moved.strings()[1].as_str(), moved.resolved(2)), ("made", home.path.clone()));
}

#[test]
fn a_long_path_is_resolved() {
    let home = Home::new();
    let name = format!("{}site.pem", "a-folder-of-some-length/".repeat(100));
    write(&home.path.join(&name), "fake");
    assert_eq!(home.opens(&["cat", &name]), [name]);
}

#[test]
fn the_ends_of_a_name_are_padded_as_the_probes_pad_them() {
    let mut random = fastrand::Rng::with_seed(1);
    for length in (0..40).cycle().take(400) {
        let name: Vec<u8> = (0..length).map(|_| random.u8(1..)).collect();
        let padded = [&[0; 16], &name[..], &[0; 16]].concat();
        assert_eq!(bytemuck::bytes_of(&head(&name)), &padded[16..32]);
        assert_eq!(bytemuck::bytes_of(&tail(&name)), &padded[length..length + 16]);
    }
}
