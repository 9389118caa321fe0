//! The guest's root disk: Sentinel, the tests, and this machine's copies of the programs that they run.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::install;
use crate::shell::Run;

const PACKAGES: [&str; 7] = ["busybox-static", "curl", "e2fsprogs", "gcc", "iproute2", "libc6-dev", "mount"];
/// Busybox stands in for every other.
const PROGRAMS: &str = "python3 sh curl getent ip mount umount setpriv unshare cat ln mv rm gzip base64";
const PYTHON_PACKAGES: &str = "pytest _pytest py.py pluggy* iniconfig packaging pygments trustme cryptography idna \
                               typing_extensions.py dnslib brotli.py zstandard _brotli.* _cffi_backend.*";

/// Makes the disk in `folder`, and gives its path.
pub(super) fn build(folder: &Path, sentinel: &Path, kernels: &[PathBuf], selection: &[&str]) -> Result<PathBuf> {
    install::debian(&PACKAGES)?;
    let (root, disk, python) = (folder.join("root"), folder.join("disk.img"), install::python()?.join("python"));
    _ = fs::remove_dir_all(folder);
    for name in ["usr/bin", "usr/sbin", "usr/lib", "usr/lib64", "etc", "proc", "sys", "dev", "run", "tmp", "modules"] {
        fs::create_dir_all(root.join(name))?;
    }
    for name in ["bin", "sbin", "lib", "lib64"] {
        symlink(format!("usr/{name}"), root.join(name))?;
    }
    let place = |name| {
        Command::new(&python).args(["-c", &format!("import sysconfig as s; print(s.get_path('{name}'))")]).read()
    };
    let (standard, packages) = (place("stdlib")?, place("purelib")?);
    // The times are kept, or Python would compile its modules again under emulation.
    let fill = format!(
        r#"cp -a --parents "$STANDARD" "$ROOT"
        rm -rf "$ROOT$STANDARD"/config-* "$ROOT$STANDARD"/test
        cp -a tests "$ROOT"
        cc -static -no-pie -o "$ROOT/usr/bin/opener" tests/programs/opener.c
        cp "$SENTINEL" "$ROOT/usr/bin/sentinel"
        for name in {PROGRAMS}; do cp "$(command -v $name)" "$ROOT/usr/bin"; done
        cp /bin/busybox "$ROOT/usr/bin"
        for name in $(busybox --list); do test -e "$ROOT/usr/bin/$name" || ln -s busybox "$ROOT/usr/bin/$name"; done
        cd "$PACKAGES"
        cp -a {PYTHON_PACKAGES} "$ROOT$STANDARD"
        /usr/bin/python3 -m compileall -q "$ROOT/tests/harness""#
    );
    let mut shell = Command::new("sh");
    shell.args(["-ec", &fill]).env("PATH", "/usr/sbin:/usr/bin").env("ROOT", &root).env("SENTINEL", sentinel);
    shell.env("STANDARD", standard).env("PACKAGES", packages).run()?;
    copy_libraries(&root)?;
    for kernel in kernels {
        fs::copy(kernel.join("overlay.ko"), root.join("modules").join(kernel.file_name().unwrap_or_default()))?;
    }
    fs::write(root.join("tests/guest/selection"), selection.join("\n"))?;
    Command::new("/usr/sbin/mkfs.ext4").args(["-q", "-d"]).args([&root, &disk]).arg("1G").read()?;
    fs::remove_dir_all(root)?;
    Ok(disk)
}

fn copy_libraries(root: &Path) -> Result<()> {
    let list = r#"find usr -type f '(' -path 'usr/bin/*' -o -name '*.so' ')' -exec ldd {} + 2> /dev/null | sort -u"#;
    let listed = Command::new("sh").args(["-c", list]).current_dir(root).read()?;
    for library in listed.split_whitespace().filter_map(|word| word.strip_prefix('/')) {
        let copy = root.join(library);
        if !copy.exists() {
            fs::create_dir_all(copy.parent().unwrap_or(root))?;
            fs::copy(Path::new("/").join(library), copy)?;
        }
    }
    Ok(())
}
