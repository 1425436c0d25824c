//! The `stowlog` command.

fn main() {}
