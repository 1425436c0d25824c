//! One subscription's reading of one destination.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use stowlog::{Browser, Consumer, Cursor, Error, Message, Stored, Verdict};

use super::dispatch::{Dispatcher, SharedDispatcher};
use super::groups::Group;
use super::inbox::{Notice, Subscriber, wire_bytes};
use crate::routing::naming::{Destination, RECIPIENT_HEADER, SENDER_HEADER};

/// The most messages that a feed handles before another gets a turn.
const MESSAGES_PER_TURN: usize = 64;

/// Tells a session which of its feeds to look at, so that the idle ones cost nothing.
struct FeedWaker {
    subscriber: Arc<Subscriber>,
    target_key: u64,
    is_woken: AtomicBool,
}

impl Wake for FeedWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_woken.swap(true, Ordering::AcqRel) {
            self.subscriber.notify(Notice::Ready(self.target_key));
        }
    }
}

enum Source {
    Browse(Browser),
    Consume(Reader),
}

struct Reader {
    cursor: Cursor,
    dispatch: SharedDispatcher,
    /// With the round of the dispatch that it was made for.
    consumer: Option<(Consumer, u64)>,
    /// The connection whose own messages are left out.
    own_connection: Option<String>,
}

/// How a feed's turn ended.
pub enum Turn {
    /// It has more, or is waiting for the disk. It has been woken, or will be.
    Busy,
    /// It has nothing. It is woken when it may have more.
    Idle,
    /// It has given all that it ever will.
    Finished,
}

pub struct Feed {
    pub target: Arc<Destination>,
    source: Source,
    notifier: Arc<FeedWaker>,
    waker: Waker,
}

impl Feed {
    pub fn browsing(subscriber: &Arc<Subscriber>, target: Arc<Destination>, browser: Browser) -> Self {
        Self::new(subscriber, target, Source::Browse(browser))
    }

    pub fn consuming(
        subscriber: &Arc<Subscriber>,
        target: Arc<Destination>,
        cursor: Cursor,
        dispatch: SharedDispatcher,
        own_connection: Option<String>,
    ) -> Self {
        let reader = Reader { cursor, dispatch: dispatch.clone(), consumer: None, own_connection };
        let feed = Self::new(subscriber, target, Source::Consume(reader));
        dispatch.lock().join(subscriber.clone(), feed.waker.clone());
        feed
    }

    fn new(subscriber: &Arc<Subscriber>, target: Arc<Destination>, source: Source) -> Self {
        let notifier = Arc::new(FeedWaker {
            subscriber: subscriber.clone(),
            target_key: target.key,
            is_woken: false.into(),
        });
        notifier.wake_by_ref();
        Self { target, source, waker: notifier.clone().into(), notifier }
    }

    pub fn is_browsing(&self) -> bool {
        matches!(self.source, Source::Browse(_))
    }

    /// Dispatches messages to inboxes, or shows browsed ones, until about `room_bytes` have gone.
    /// With `ends`, having nothing to take finishes the feed. Also returns how many it handled.
    pub fn take_turn(
        &mut self,
        mut room_bytes: usize,
        ends: bool,
        mut show: impl FnMut(&Stored, &Destination),
    ) -> (usize, Result<Turn, Error>) {
        let Self { target, source, notifier, waker } = self;
        let (subscriber, mut context) = (&notifier.subscriber, Context::from_waker(waker));
        notifier.is_woken.swap(false, Ordering::AcqRel);
        let mut handled = 0;
        while handled < MESSAGES_PER_TURN && room_bytes > 0 {
            let step = match source {
                Source::Browse(browser) => browser.poll_next(&mut context).map_ok(|stored| {
                    if subscriber.selector.as_ref().is_none_or(|selector| selector.matches(&stored)) {
                        show(&stored, target);
                    }
                    wire_bytes(&stored)
                }),
                Source::Consume(_) if !subscriber.spend_credit() => break,
                Source::Consume(reader) => reader.dispatch_one(subscriber, target, &mut context),
            };
            match step {
                Poll::Pending => return (handled, Ok(Turn::Busy)),
                Poll::Ready(None) => return (handled, Ok(if ends { Turn::Finished } else { Turn::Idle })),
                Poll::Ready(Some(Ok(bytes))) => room_bytes = room_bytes.saturating_sub(bytes),
                Poll::Ready(Some(Err(error @ Error::Damaged { .. }))) => {
                    tracing::error!(%error, destination = target.label, "passed over a damaged message");
                }
                Poll::Ready(Some(Err(error))) => return (handled, Err(error)),
            }
            handled += 1;
        }
        notifier.wake_by_ref();
        (handled, Ok(Turn::Busy))
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        if let Source::Consume(reader) = &self.source {
            reader.dispatch.lock().leave(self.notifier.subscriber.key);
        }
    }
}

impl Reader {
    /// Takes one message with a credit already spent, dispatches it, and gives its size. It is pending
    /// only for the disk: `None` means that there is nothing to take.
    fn dispatch_one(
        &mut self,
        subscriber: &Arc<Subscriber>,
        target: &Arc<Destination>,
        context: &mut Context,
    ) -> Poll<Option<Result<usize, Error>>> {
        let mut dispatcher = self.dispatch.lock();
        let mut taken = Poll::Ready(None);
        if dispatcher.may_take(subscriber) {
            // The old one outlives the making of the new, or the store would see its last consumer leave.
            let _old = self.consumer.take_if(|(_, round)| *round != dispatcher.round);
            let (consumer, _) = self.consumer.get_or_insert_with(|| {
                (
                    filtered(&self.cursor, subscriber, target, &dispatcher, self.own_connection.clone()),
                    dispatcher.round,
                )
            });
            taken = consumer.poll_try_recv(context).map(Result::transpose);
            // Only this call registers the waker for later sends.
            if matches!(taken, Poll::Ready(None))
                && let Poll::Ready(just_sent) = consumer.poll_recv(context)
            {
                taken = Poll::Ready(Some(just_sent));
            }
        }
        if !matches!(taken, Poll::Ready(Some(Ok(_)))) {
            subscriber.add_credit(1);
        }
        taken.map_ok(|delivery| {
            let bytes = wire_bytes(&delivery);
            dispatcher.dispatch(subscriber, delivery, target);
            bytes
        })
    }
}

/// A consumer that passes over what is not for this subscriber. On a topic nobody else will want it.
fn filtered(
    cursor: &Cursor,
    subscriber: &Arc<Subscriber>,
    target: &Destination,
    dispatcher: &Dispatcher,
    own_connection: Option<String>,
) -> Consumer {
    let (subscriber, groups) = (subscriber.clone(), dispatcher.groups.clone());
    let recipient = target.address.is_advisory().then(|| subscriber.key.to_string());
    if subscriber.selector.is_none() && groups.is_none() && own_connection.is_none() && recipient.is_none() {
        return cursor.consumer();
    }
    let unwanted = if cursor.destination().is_topic() { Verdict::Discard } else { Verdict::Skip };
    cursor.consumer().with_id_filter(move |id, message: &Message| {
        let is_wanted = subscriber.selector.as_ref().is_none_or(|selector| selector.holds_for(id, message))
            && own_connection.as_deref().is_none_or(|muted| message.header(SENDER_HEADER) != Some(muted))
            && recipient
                .as_deref()
                .is_none_or(|us| message.header(RECIPIENT_HEADER).is_none_or(|key| key == us))
            && !groups.as_ref().is_some_and(|groups| {
                Group::of(message).is_some_and(|group| groups.lock().must_skip(group, subscriber.key))
            });
        if is_wanted { Verdict::Take } else { unwanted }
    })
}
