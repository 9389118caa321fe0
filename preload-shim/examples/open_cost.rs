//! Prints the nanoseconds that the shim adds to an ordinary open, and to other kinds.

#[path = "../tests/shim/receiver.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod receiver;

use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

type Open = unsafe extern "C" fn(*const c_char, c_int, ...) -> c_int;

const FILES: usize = 200;
const ROUNDS: usize = 501;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    if let Some(folder) = std::env::args().nth(1) {
        let folder = Path::new(&folder).join("project/node_modules/package/lib");
        measure("ordinary open", &folder, |number| format!("module-{number}.js"))?;
        return measure("reported open", &folder, |number| format!(".env.{number}"));
    }
    let (receiver, folder) = (receiver::Receiver::start(bytemuck::Zeroable::zeroed()), tempfile::tempdir()?);
    let status = receiver.watch(Command::new(std::env::current_exe()?).arg(folder.path())).status()?;
    if status.success() { Ok(()) } else { Err(status.to_string().into()) }
}

/// Takes turns between the C library's own function and the shim's, so that both meet the same noise.
fn measure(title: &str, folder: &Path, name: fn(usize) -> String) -> Result<(), Box<dyn std::error::Error>> {
    // SAFETY: the C library is loaded, and its `open` has this type.
    let own: Open = unsafe {
        std::mem::transmute(libc::dlsym(libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY), c"open".as_ptr()))
    };
    std::fs::create_dir_all(folder)?;
    let paths = (0..FILES).map(|number| CString::new(folder.join(name(number)).as_os_str().as_bytes()));
    let paths = paths.collect::<Result<Vec<_>, _>>()?;
    let time = |open: Open, flags: c_int| {
        let start = Instant::now();
        // SAFETY: each path is a C string.
        paths.iter().for_each(|path| assert_eq!(unsafe { libc::close(open(path.as_ptr(), flags, 0o600)) }, 0));
        start.elapsed().as_nanos() as i64 / FILES as i64
    };
    // Files that the shim saw being written would not be ordinary.
    time(own, libc::O_CREAT);
    let mut added: Vec<i64> = (0..ROUNDS).map(|_| time(libc::open, 0) - time(own, 0)).collect();
    added.sort_unstable();
    println!("{title}: {} ns added", added[ROUNDS / 2]);
    Ok(())
}
