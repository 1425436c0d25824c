//! How other threads reach a session: they leave it messages and notices, and wake it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::Waker;

use parking_lot::Mutex;
use stowlog::{Cursor, Delivery};

use crate::routing::naming::Destination;
use crate::selector::Selector;

/// About what a message costs on the wire beyond its own headers and body.
const ENVELOPE_BYTES: usize = 200;

/// A message that has been taken from the store for one subscription.
pub struct Dispatched {
    pub delivery: Delivery,
    pub target: Arc<Destination>,
    pub starts_group: bool,
}

pub enum Notice {
    Dispatched(Dispatched),
    /// The feed from the destination with this key may have something.
    Ready(u64),
    /// Start a feed from this queue, or from this durable subscription to a topic.
    Attach(Arc<Destination>, Option<Cursor>),
    /// A subscription that ends has had all there is.
    End,
}

#[derive(Default)]
struct Contents {
    /// Each with the key of the subscription that it is for.
    notices: Vec<(u64, Notice)>,
    /// How much more the connection can take before its socket has drained.
    room_bytes: usize,
    waker: Option<Waker>,
}

#[derive(Default)]
pub struct Inbox(Mutex<Contents>);

impl Inbox {
    /// Swaps the notices for the empty list `into`. If there are none, the next one wakes `waker`.
    pub fn collect(&self, into: &mut Vec<(u64, Notice)>, room_bytes: usize, waker: &Waker) {
        let mut contents = self.0.lock();
        std::mem::swap(&mut contents.notices, into);
        contents.room_bytes = if into.is_empty() { room_bytes } else { room_bytes.min(contents.room_bytes) };
        contents.waker = into.is_empty().then(|| waker.clone());
    }

    /// Stops wake-ups while the session is running anyway. It must `collect` before it sleeps.
    pub fn stay_awake(&self) {
        self.0.lock().waker = None;
    }
}

/// The part of a subscription that other threads see.
pub struct Subscriber {
    pub key: u64,
    pub selector: Option<Selector>,
    pub priority: i8,
    pub is_exclusive: bool,
    pub is_browser: bool,
    /// The id of its own connection, if it leaves out what that sends to a topic.
    pub no_local: Option<String>,
    pub inbox: Arc<Inbox>,
    /// How many more messages it may be given before it acknowledges one.
    pub credit: AtomicUsize,
    pub is_closed: AtomicBool,
}

impl Subscriber {
    pub fn has_credit(&self) -> bool {
        self.credit.load(Ordering::Relaxed) > 0
    }

    pub fn spend_credit(&self) -> bool {
        self.credit.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |credit| credit.checked_sub(1)).is_ok()
    }

    pub fn add_credit(&self, messages: usize) {
        self.credit.fetch_add(messages, Ordering::Relaxed);
    }

    pub fn notify(&self, notice: Notice) {
        drop(self.push_if(notice, |_| true));
    }

    /// Leaves a notice if the subscriber has credit and its connection has room. Otherwise hands it back.
    pub fn offer(&self, notice: Notice) -> Option<Notice> {
        self.push_if(notice, |contents| contents.room_bytes > 0 && self.spend_credit())
    }

    fn push_if(&self, notice: Notice, accepts: impl FnOnce(&Contents) -> bool) -> Option<Notice> {
        let mut contents = self.inbox.0.lock();
        if self.is_closed.load(Ordering::Relaxed) || !accepts(&contents) {
            return Some(notice);
        }
        if let Notice::Dispatched(dispatched) = &notice {
            contents.room_bytes = contents.room_bytes.saturating_sub(wire_bytes(&dispatched.delivery));
        }
        contents.notices.push((self.key, notice));
        let waker = contents.waker.take();
        drop(contents);
        waker.into_iter().for_each(Waker::wake);
        None
    }

    /// Refuses further notices, and returns those that were not collected.
    pub fn close(&self) -> Vec<(u64, Notice)> {
        let mut contents = self.inbox.0.lock();
        self.is_closed.store(true, Ordering::Relaxed);
        contents.notices.extract_if(.., |(key, _)| *key == self.key).collect()
    }
}

pub fn wire_bytes(message: &stowlog::Message) -> usize {
    message.size() + ENVELOPE_BYTES
}
