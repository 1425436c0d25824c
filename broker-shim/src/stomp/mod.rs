//! The STOMP front end: versions 1.0, 1.1 and 1.2, with ActiveMQ's headers.

mod commands;
mod connection;
mod decode;
mod encode;
mod heartbeat;
mod login;
mod message;
mod replies;

use std::str::FromStr;

pub(crate) use connection::serve;
pub(crate) use decode::Decoder;
pub use decode::{Frame, FrameError};
pub(crate) use encode::Head;

use crate::routing::Refusal;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Version {
    V1_0,
    V1_1,
    V1_2,
}

/// Why the broker answers with an ERROR frame.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{command} needs the header {name}")]
    Missing { command: String, name: &'static str },
    #[error("the header {name} must be {expected}, not {value:?}")]
    BadValue { name: String, expected: &'static str, value: String },
    #[error("{0:?} is not a command that a client may send here")]
    Unexpected(String),
    #[error("the supported versions are 1.0, 1.1 and 1.2")]
    NoCommonVersion,
    #[error("{0}")]
    Other(&'static str),
}

/// How much of a client's text is quoted back in an error.
const QUOTED_LETTERS: usize = 60;

impl Fault {
    fn bad_value(name: &str, expected: &'static str, value: &str) -> Self {
        Fault::BadValue { name: name.into(), expected, value: value.chars().take(QUOTED_LETTERS).collect() }
    }

    fn unexpected(frame: &Frame) -> Self {
        Fault::Unexpected(frame.command.chars().take(QUOTED_LETTERS).collect())
    }

    fn write_to(&self, bytes: &mut Vec<u8>, version: Version, receipt: Option<&str>) {
        let text = self.to_string();
        Head::new(bytes, version, "ERROR")
            .text("message", &text)
            .optional("receipt-id", receipt)
            .optional("version", matches!(self, Fault::NoCommonVersion).then_some("1.0,1.1,1.2"))
            .text("content-type", "text/plain")
            .number("content-length", text.len())
            .finish(text.as_bytes());
    }
}

/// The ERROR frame for a connection that is turned away unheard.
pub(crate) fn rejection(refusal: Refusal) -> Vec<u8> {
    let mut bytes = Vec::new();
    Fault::Refused(refusal).write_to(&mut bytes, Version::V1_0, None);
    bytes
}

fn required<'a>(frame: &'a Frame, name: &'static str) -> Result<&'a str, Fault> {
    frame.header(name).ok_or_else(|| Fault::Missing { command: frame.command.into(), name })
}

fn number<T: FromStr>(name: &str, value: &str) -> Result<T, Fault> {
    value.trim().parse().map_err(|_| Fault::bad_value(name, "a whole number within its range", value))
}

fn flag(name: &str, value: &str) -> Result<bool, Fault> {
    crate::parse_flag(value).ok_or_else(|| Fault::bad_value(name, "true or false", value))
}
