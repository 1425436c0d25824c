//! `stowlog completions`.

use std::io::{self, Write};

use clap::CommandFactory;

/// Print a script that completes stowlog's commands in a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(stowlog completions bash)")]
pub struct Args {
    /// The shell to write for
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    // The generator panics on a failed write, so it gets a buffer instead of a pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "stowlog", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
