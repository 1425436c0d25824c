use std::ops::Deref;
use std::task::{Context, Poll, Waker, ready};

use crate::engine::STEPS_PER_POLL;
use crate::engine::{Pick, Scan, View};
use crate::format::message as codec;
use crate::state::{Progress, State, Viewer, locations};
use crate::types::id::CursorId;
use crate::{Error, MAX_PRIORITY, Message, MessageId, Result, Store};

const PRIORITIES: usize = MAX_PRIORITY as usize + 1;

/// A message that has been read without being consumed. It reads as a [`Message`].
#[derive(Clone, Debug)]
pub struct Stored {
    id: MessageId,
    message: Message,
}

impl Stored {
    pub(crate) fn new(id: MessageId, message: Message) -> Self {
        Self { id, message: message.arrived() }
    }

    /// The message's id.
    pub fn id(&self) -> MessageId {
        self.id
    }
}

impl Deref for Stored {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl From<Stored> for Message {
    fn from(stored: Stored) -> Self {
        stored.message
    }
}

/// Reads the messages that a cursor had when browsing began, in the order of delivery, and consumes none.
///
/// It shows the messages that consumers have, but not those that have expired or that a transaction holds.
/// After [`Error::Damaged`] it goes on with the next message, and after any other error it ends.
pub struct Browser {
    store: Store,
    cursor: CursorId,
    progress: Progress,
    scan: Scan,
    by_priority: bool,
    /// Messages from this order number on are not shown.
    end_order: u64,
    /// The order number, for each priority, that `progress` has yet to be moved to.
    sought: Option<[u64; PRIORITIES]>,
    ended: bool,
}

impl Browser {
    pub(crate) fn new(store: &Store, cursor: CursorId) -> Self {
        let (end_order, progress) = (store.running.lock().state.counters.next_order, Progress::default());
        Self {
            store: store.clone(),
            cursor,
            progress,
            scan: Scan::default(),
            by_priority: true,
            end_order,
            sought: None,
            ended: false,
        }
    }

    /// Reads in the order sent, whatever the priorities.
    #[must_use]
    pub fn in_arrival_order(self) -> Self {
        Self { by_priority: false, ..self }
    }

    /// Starts again, from the messages whose [order number](MessageId::order) is at least `order`. It takes
    /// logarithmic time, and shows what has been sent since browsing began too.
    pub fn seek(&mut self, order: u64) {
        self.seek_each_priority([order; PRIORITIES]);
    }

    /// As [`Browser::seek`], with an order number for each priority from zero up. A reader that pages by
    /// priority resumes with it, and sees first the urgent messages that have come since its last page.
    pub fn seek_each_priority(&mut self, orders: [u64; MAX_PRIORITY as usize + 1]) {
        self.end_order = self.store.running.lock().state.counters.next_order;
        (self.sought, self.ended) = (Some(orders), false);
    }

    /// As [`Iterator::next`], without blocking the thread for the disk.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Stored>>> {
        self.poll_as_stored(context.waker()).map_ok(|(id, message)| Stored::new(id, message))
    }

    /// The next message with all its settings, those of its delay among them.
    pub(crate) fn next_as_stored(&mut self) -> Option<Result<(MessageId, Message)>> {
        self.store.clone().running.block_on(|waker| self.poll_as_stored(waker))
    }

    fn poll_as_stored(&mut self, waker: &Waker) -> Poll<Option<Result<(MessageId, Message)>>> {
        if self.ended {
            return Poll::Ready(None);
        }
        let next = ready!(self.poll_message(waker)).transpose();
        self.ended = !matches!(next, Some(Ok(_) | Err(Error::Damaged(_))));
        Poll::Ready(next)
    }

    fn poll_message(&mut self, waker: &Waker) -> Poll<Result<Option<(MessageId, Message)>>> {
        let core = &*self.store.running.core.clone();
        for _ in 0..STEPS_PER_POLL {
            let mut inner = core.lock();
            core.check(&inner)?;
            let next_order = inner.state.counters.next_order;
            let below_order = inner.flow.visible_below(next_order).min(self.end_order);
            let (lane, place) =
                match self.pick(&inner.state, below_order).map_err(|error| core.notice(error))? {
                    Pick::Found(lane, place) => (lane, place),
                    Pick::Again => continue,
                    // Those sent before browsing began are waited for, so that a sender sees its own.
                    Pick::Later if below_order < self.end_order => {
                        ready!(inner.flow.poll_visible(waker));
                        continue;
                    }
                    Pick::Later | Pick::Nothing => return Poll::Ready(Ok(None)),
                };
            let loaded = self.scan.bytes(core, lane, &place);
            drop(inner);
            let decoded = match loaded {
                Some((bytes, read_on)) => {
                    if read_on {
                        self.scan.read_on(core, lane, &place);
                    }
                    codec::decode(lane, &place, &bytes)
                }
                None => match ready!(self.scan.poll_fetch(core, lane, &place, waker))
                    .map_err(|error| core.notice(error))?
                {
                    Some(cause) => Err(cause),
                    None => continue,
                },
            };
            self.progress.lane(lane).pass(place.sequence);
            let decoded = decoded
                .map_err(|cause| core.damaged(lane, &place, cause))
                .inspect_err(|error| core.report(error));
            return Poll::Ready(decoded.map(|(message, _)| Some((place.id(lane), message))));
        }
        waker.wake_by_ref();
        Poll::Pending
    }

    fn pick(&mut self, state: &State, below_order: u64) -> Result<Pick> {
        let ((destination, cursor), table) = (state.cursor(self.cursor)?, &state.table);
        if let Some(orders) = self.sought.take() {
            for lane in &destination.lanes {
                let order = orders[usize::from(lane.id.priority())];
                self.progress.lane(lane.id).next = locations::seek(table.tree(), lane, order)?;
            }
        }
        let (lanes, tracks) = (&destination.lanes[..], &cursor.tracks[..]);
        let view = View {
            table,
            lanes,
            tracks,
            viewer: Viewer::Browser,
            by_priority: self.by_priority,
            below_order,
        };
        self.scan.pick(&self.store.running, &view, &mut self.progress)
    }
}

impl Iterator for Browser {
    type Item = Result<Stored>;

    fn next(&mut self) -> Option<Result<Stored>> {
        Some(self.next_as_stored()?.map(|(id, message)| Stored::new(id, message)))
    }
}

impl std::fmt::Debug for Browser {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Browser").field("by_priority", &self.by_priority).finish_non_exhaustive()
    }
}
