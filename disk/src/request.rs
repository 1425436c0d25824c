//! One read or write for a ring, and its completion.

use std::io;

use bytes::Bytes;

use crate::file::Direction;
use crate::{Buffer, File};

/// One operation for a [`Ring`](crate::Ring). It owns its memory, so that stays alive and unchanged until it completes.
#[derive(Debug)]
pub enum Request {
    /// As [`File::read_around_errors`].
    Read {
        /// The file to read.
        file: File,
        /// Where to start.
        offset: u64,
        /// Filled, and returned in [`Done`].
        buffer: Buffer,
    },
    /// As [`File::write_at`].
    Write {
        /// The file to write.
        file: File,
        /// Where to start.
        offset: u64,
        /// Block-aligned bytes, from [`Buffer::freeze`].
        data: Bytes,
        /// Whether this write is durable when it completes.
        sync: bool,
    },
}

impl Request {
    pub(crate) fn file(&self) -> &File {
        let (Self::Read { file, .. } | Self::Write { file, .. }) = self;
        file
    }

    /// The direction, offset and length.
    pub(crate) fn transfer(&self) -> (Direction, u64, usize) {
        match self {
            Self::Read { offset, buffer, .. } => (Direction::Read, *offset, buffer.len()),
            Self::Write { offset, data, .. } => (Direction::Write, *offset, data.len()),
        }
    }

    /// Carries the request out on the calling thread.
    pub(crate) fn run(mut self, token: u64) -> Done {
        let result = match &mut self {
            Self::Read { file, offset, buffer } => file.read_at(buffer, *offset),
            Self::Write { file, offset, data, sync } => file.write_at(data, *offset, *sync),
        };
        self.complete(token, result)
    }

    /// The completion of a request that a driver carried out itself.
    pub(crate) fn finish(self, token: u64, result: io::Result<()>) -> Done {
        let result = result.map_err(|error| self.explain(error));
        self.complete(token, result)
    }

    fn complete(self, token: u64, result: io::Result<()>) -> Done {
        let Self::Read { file, offset, mut buffer } = self else {
            return Done::new(token, result.map(|()| None));
        };
        match result.map(|()| Vec::new()).or_else(|error| file.read_blocks(&mut buffer, offset, error)) {
            Ok(unreadable) => Done { token, result: Ok(Some(buffer)), unreadable },
            Err(error) => Done::new(token, Err(error)),
        }
    }

    pub(crate) fn explain(&self, error: io::Error) -> io::Error {
        let (direction, offset, _) = self.transfer();
        direction.explain(self.file(), offset, error)
    }
}

/// The completion of one [`Request`].
#[derive(Debug)]
pub struct Done {
    /// The token that the request was pushed with.
    pub token: u64,
    /// The outcome, which holds the buffer if it was a read.
    pub result: io::Result<Option<Buffer>>,
    /// The offsets of the blocks that a read has filled with zeros, because they cannot be read.
    pub unreadable: Vec<u64>,
}

impl Done {
    pub(crate) fn new(token: u64, result: io::Result<Option<Buffer>>) -> Self {
        Self { token, result, unreadable: Vec::new() }
    }
}
