//! Log lines go to stderr, so that stdout carries only data.

use std::io::{self, IsTerminal};

/// Prints events of `level` and above, as text or as one JSON object a line.
pub fn start(level: tracing::Level, json: bool) {
    let lines = tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(io::stderr);
    // A log that cannot be written must not stop the broker.
    let lines = lines.log_internal_errors(false);
    if json {
        lines.json().flatten_event(true).init();
    } else {
        lines.with_ansi(io::stderr().is_terminal()).init();
    }
}
