//! The choices that are made when a disk is opened.

use std::str::FromStr;
use std::{fmt, io};

/// How a [`Ring`](crate::Ring) carries out its requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IoMode {
    /// io_uring, or the thread pool where io_uring is refused and on network and FUSE file systems.
    #[default]
    Auto,
    /// io_uring. Opening fails where it is refused.
    Uring,
    /// A bounded pool of threads.
    Threads,
    /// The pool of threads with buffered I/O, and a sync after each write that needs one. It is the only back end
    /// on macOS and Windows.
    Portable,
}

impl fmt::Display for IoMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Uring => "uring",
            Self::Threads => "threads",
            Self::Portable => "portable",
        })
    }
}

impl FromStr for IoMode {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "uring" | "io_uring" | "io-uring" => Ok(Self::Uring),
            "threads" => Ok(Self::Threads),
            "portable" => Ok(Self::Portable),
            _ => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("unknown I/O mode {text:?}: use auto, uring, threads or portable"),
            )),
        }
    }
}

/// How to open a [`Disk`](crate::Disk).
#[derive(Clone, Debug, Default)]
pub struct DiskOptions {
    /// The back end for rings.
    pub io: IoMode,
    /// Refuse every change, and share the lock with other readers.
    pub read_only: bool,
}
