//! The `stowlog` binary. The command itself is a library, so that the Python package can ship it too.

fn main() -> std::process::ExitCode {
    stowlog_cli::run(std::env::args_os()).into()
}
