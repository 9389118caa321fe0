//! `sentinel ca`.

use std::io::{self, Write};

use anyhow::{Result, bail};
use clap::Args;

use super::StateFolder;
use crate::control::{self, Reply, Request};

/// Print the certificate that watched processes must trust, as PEM
#[derive(Args)]
pub(super) struct Ca {
    #[command(flatten)]
    state: StateFolder,
}

impl Ca {
    pub(super) fn run(self) -> Result<()> {
        match control::ask(&self.state.create()?, &Request::Authority)? {
            Reply::Ready { authority } => Ok(io::stdout().write_all(authority.as_bytes())?),
            _ => bail!("the daemon is of another version"),
        }
    }
}
