//! `stowlog hash-password`.

use std::io::{self, IsTerminal, Write};

use anyhow::ensure;

/// Turn a password into a hash for the configuration file
#[derive(clap::Args)]
#[command(
    after_help = "The password is asked for on a terminal, and otherwise is the first line of stdin.\n\n\
    Example:\n  stowlog hash-password < password.txt"
)]
pub struct Args {}

pub fn run(json: bool) -> anyhow::Result<()> {
    let password = if io::stdin().is_terminal() {
        let password = rpassword::prompt_password("Password: ")?;
        ensure!(password == rpassword::prompt_password("Again: ")?, "the two passwords differ");
        password
    } else {
        io::stdin().lines().next().transpose()?.unwrap_or_default()
    };
    let password = password.trim_start_matches('\u{feff}');
    ensure!(!password.is_empty(), "the password is empty");
    let hash = stowlog_broker::hash_password(password)?;
    let line = if json { serde_json::json!({ "password_hash": hash }).to_string() } else { hash };
    Ok(writeln!(io::stdout(), "{line}")?)
}
