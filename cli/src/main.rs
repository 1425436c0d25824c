//! The `stowlog` command. Each subcommand has a file with an `Args` and a `run`.

mod bench;
mod completions;
mod logging;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Durable queues and topics: a STOMP broker, tools and benchmarks.
#[derive(Parser)]
#[command(name = "stowlog", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print results and logs as JSON
    #[arg(long, global = true, display_order = 900)]
    json: bool,
    /// The least important log lines to print: error, warn, info, debug or trace
    #[arg(long, global = true, env = "STOWLOG_LOG", value_name = "LEVEL", display_order = 901)]
    log: Option<tracing::Level>,
}

const EXIT_CODES: &str = "Exit codes: 0 done, 1 failed, 2 wrong usage.";

#[derive(Subcommand)]
enum Command {
    Bench(bench::Args),
    Completions(completions::Args),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    logging::start(cli.log.unwrap_or(tracing::Level::WARN), cli.json);
    let outcome = match cli.command {
        Command::Bench(args) => bench::run(args, cli.json),
        Command::Completions(args) => completions::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("stowlog: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// A reader that has seen enough, such as `head`, is not a failure. Only a bare `io::Error` counts:
/// a broken socket reaches here inside an error type of its own.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
