//! Reads the credential tables of OpenClaw's databases.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use sentinel_core::learn::{Learned, STORE_TABLES, read_store_row};

/// The agent can write the database, and every verdict waits for this.
const DEADLINE: Duration = Duration::from_secs(2);

pub(crate) fn read_store(path: &Path) -> rusqlite::Result<Learned> {
    let mut database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    database.busy_timeout(DEADLINE)?;
    let start = Instant::now();
    database.progress_handler(10_000, Some(move || start.elapsed() > DEADLINE))?;

    let mut learned = Learned::default();
    for &table in STORE_TABLES {
        if !database.table_exists(None, table)? {
            continue;
        }
        let mut query = database.prepare(&format!("SELECT * FROM \"{table}\""))?;
        let names: Vec<String> = query.column_names().map(String::from).collect();
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            let column = |(index, name): (usize, &String)| match row.get_ref(index) {
                Ok(ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => Some((name.clone(), bytes.to_vec())),
                _ => None,
            };
            let more = read_store_row(table, &names.iter().enumerate().filter_map(column).collect::<Vec<_>>());
            learned.secrets.extend(more.secrets);
            learned.references.extend(more.references);
            learned.notes.extend(more.notes);
        }
    }
    Ok(learned)
}
