//! A thin STOMP broker on the stowlog storage engine.

mod size;

pub use size::{SizeError, parse_size};
