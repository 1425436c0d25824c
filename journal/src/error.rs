use std::io;
use std::path::PathBuf;
use std::sync::Arc;

/// The result of a journal operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Bytes on the disk that are not what was written there.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} at offset {offset}: {cause}", path.display())]
pub struct Damage {
    /// The file that holds them.
    pub path: PathBuf,
    /// Where in the file the damaged structure starts.
    pub offset: u64,
    /// What is wrong.
    pub cause: &'static str,
}

/// Why a journal operation failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Another process, or another handle in this one, has the directory open.
    #[error("{} is in use by another process", .0.display())]
    Locked(PathBuf),
    /// A file was written in a format that this build does not know.
    #[error("{} has format version {version}, which this build cannot read", path.display())]
    UnknownFormat {
        /// The file.
        path: PathBuf,
        /// The version that it carries.
        version: u32,
    },
    /// Data that had been durable is damaged or missing.
    #[error("the journal is damaged: {0}")]
    Corrupt(Damage),
    /// An operation failed before anything was written. The journal carries on.
    #[error(transparent)]
    Io(Arc<io::Error>),
    /// There is no room on the disk. Nothing was written.
    #[error("the disk is full")]
    Full,
    /// The batch is larger than [`MAX_BATCH_BYTES`](crate::MAX_BATCH_BYTES), or a key is larger than
    /// [`Record::MAX_KEY_BYTES`](crate::Record::MAX_KEY_BYTES).
    #[error("the batch or one of its keys is too large")]
    TooLarge,
    /// The journal stopped while this batch was pending. It may or may not be there after reopening.
    #[error("the outcome of the write is unknown: {0}")]
    OutcomeUnknown(Arc<str>),
    /// The journal stopped earlier, and takes no writes until it is reopened.
    #[error("the journal has stopped: {0}")]
    Stopped(Arc<str>),
    /// The journal was opened for reading only.
    #[error("the journal is read-only")]
    ReadOnly,
    /// The journal has been closed.
    #[error("the journal is closed")]
    Closed,
}

impl Error {
    /// Describes a failure to [lock](stowlog_disk::Disk::lock) `disk`.
    pub fn from_lock(error: io::Error, disk: &stowlog_disk::Disk) -> Self {
        if error.kind() == io::ErrorKind::WouldBlock { Self::Locked(disk.path("")) } else { error.into() }
    }

    pub(crate) fn corrupt(path: impl Into<PathBuf>, offset: impl Into<u64>, cause: &'static str) -> Self {
        Self::Corrupt(Damage { path: path.into(), offset: offset.into(), cause })
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull => Self::Full,
            _ => Self::Io(Arc::new(error)),
        }
    }
}
