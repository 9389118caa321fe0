//! The state folder: the vault, its key, the record and the control socket, all out of the agent's reach.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rusqlite::Connection;

use crate::record::shell_word;

pub(crate) const DEFAULT_FOLDER: &str = "/var/lib/sentinel";

pub(crate) struct State {
    path: PathBuf,
    folder: File,
}

impl State {
    /// Opens the folder, making it if need be.
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let cannot = || format!("cannot make the state folder {}", path.display());
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent).with_context(cannot)?;
        }
        DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(cannot)?;
        if fs::read_dir(path).with_context(cannot)?.next().is_none() {
            let folder = File::open(path)?;
            fchown(&folder, Some(0), Some(0)).with_context(cannot)?;
            folder.set_permissions(Permissions::from_mode(0o700))?;
        }
        Self::open(path)
    }

    /// Opens a folder that a guard has already used.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let folder = match File::open(path) {
            Ok(folder) => folder,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("there is no state folder {}: nothing has run under the guard there", path.display())
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("only root may use the state folder {}: try sudo", path.display())
            }
            Err(error) => return Err(error).context(format!("cannot open the state folder {}", path.display())),
        };
        let about = folder.metadata()?;
        ensure!(
            about.is_dir() && about.uid() == 0 && about.mode() & 0o022 == 0,
            "the agent could change the state folder {}: name an empty folder, or one that only root can write to",
            path.display()
        );
        Ok(Self { path: path.canonicalize()?, folder })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// A command line for the operator that acts on this folder.
    pub(crate) fn command(&self, name: &str, arguments: &str) -> String {
        let folder = format!("--state-dir {}", shell_word(&self.path.to_string_lossy()));
        let words = match self.path == Path::new(DEFAULT_FOLDER) {
            true => [arguments, ""],
            false if arguments.starts_with("-- ") => [&folder, arguments],
            false => [arguments, &folder],
        };
        ["sudo sentinel", name].into_iter().chain(words).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }

    /// A file in the folder, by a path that is short enough for a socket and that no rename can redirect.
    pub(crate) fn entry(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.folder.as_raw_fd()).into()
    }

    /// Opens a file that only root can read, making it if need be.
    pub(crate) fn private_file(&self, name: &str) -> Result<File> {
        let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(self.entry(name));
        file.with_context(|| format!("cannot open {}", self.path.join(name).display()))
    }

    /// Opens one of the databases. `migrations[n]` takes it from version `n` to the next.
    pub(crate) fn database(&self, name: &str, migrations: &[&str]) -> Result<Connection> {
        if !self.entry(name).exists() {
            // SQLite gives its side files the same mode. Closing a file drops its locks, so only a new one is touched.
            self.private_file(name)?;
        }
        let open = || -> Result<Connection> {
            let mut database = Connection::open(self.entry(name))?;
            database.busy_timeout(std::time::Duration::from_secs(10))?;
            let version = |database: &Connection| database.pragma_query_value(None, "user_version", |row| row.get(0));
            let found: u32 = version(&database)?;
            ensure!(found as usize <= migrations.len(), "a newer Sentinel wrote it (format {found})");
            // An empty database has nothing to lose, and waiting for the disk would slow the first start.
            database.pragma_update(None, "synchronous", if found == 0 { "off" } else { "normal" })?;
            database.pragma_update(None, "journal_mode", "wal")?;
            if (found as usize) < migrations.len() {
                let change = database.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
                for migration in migrations.iter().skip(version(&change)? as usize) {
                    change.execute_batch(migration)?;
                }
                change.pragma_update(None, "user_version", migrations.len() as u32)?;
                change.commit()?;
            }
            database.pragma_update(None, "synchronous", "normal")?;
            Ok(database)
        };
        open().with_context(|| format!("cannot open {}", self.path.join(name).display()))
    }
}
