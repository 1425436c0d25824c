use std::ops::Deref;

use crate::{Browser, Completion, Consumer, Cursor, CursorStats, Destination, Result};

/// A destination whose messages each go to one consumer: highest priority first, and in the order sent
/// within each. [`send`](Destination::send) and the rest come from [`Destination`].
#[derive(Clone, Debug)]
pub struct Queue {
    cursor: Cursor,
}

impl Queue {
    pub(crate) fn new(destination: Destination) -> Self {
        let id = destination.id.own_cursor();
        Self { cursor: Cursor::new(destination, id, None) }
    }

    /// A new consumer, which competes with the queue's others.
    pub fn consumer(&self) -> Consumer {
        self.cursor.consumer()
    }

    /// Reads the messages without consuming them.
    pub fn browse(&self) -> Browser {
        self.cursor.browse()
    }

    /// The exact depth and bytes, in constant time.
    pub fn stats(&self) -> Result<CursorStats> {
        self.cursor.stats()
    }

    /// Removes every message, as [`Cursor::purge`] does.
    pub fn purge(&self) -> Completion<u64> {
        self.cursor.purge()
    }

    /// The queue's one cursor, for working with messages by id, and for moving and copying them.
    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }
}

impl Deref for Queue {
    type Target = Destination;

    fn deref(&self) -> &Destination {
        self.cursor.destination()
    }
}
