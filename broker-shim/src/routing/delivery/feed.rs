//! One subscription's reading of one destination.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use stowlog::{Browser, Consumer, Cursor, Error, Message, Stored, Verdict};

use super::dispatch::{Dispatcher, SharedDispatcher};
use super::groups::Group;
use super::inbox::{Notice, Subscriber, wire_bytes};
use super::owner::Owner;
use crate::routing::naming::{Destination, Handle, RECIPIENT_HEADER, SENDER_HEADER, advisory};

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
    /// A topic is read through `durable`, or else through a cursor of the feed's own.
    pub fn open(
        owner: &Owner,
        subscriber: Arc<Subscriber>,
        target: Arc<Destination>,
        durable: Option<Cursor>,
    ) -> Result<Self, Error> {
        let notifier = Arc::new(FeedWaker { subscriber, target_key: target.key, is_woken: false.into() });
        let (subscriber, waker) = (&notifier.subscriber, Waker::from(notifier.clone()));
        let reader = |cursor, dispatch: SharedDispatcher| {
            dispatch.lock().join(subscriber.clone(), waker.clone());
            owner.count_consumer(&target, subscriber.key, true);
            Source::Consume(Reader { cursor, dispatch, consumer: None })
        };
        let source = match &target.handle {
            Handle::Queue(queue) if subscriber.is_browser => Source::Browse(queue.browse()),
            Handle::Queue(queue) => reader(queue.cursor().clone(), owner.dispatchers.get(&target)),
            Handle::Topic(topic) => {
                let cursor = durable.clone().map_or_else(|| topic.subscribe_temporary(), Ok)?;
                if target.address.is_advisory() && durable.is_none() {
                    let clients: Vec<_> = owner.hub.clients.lock().values().cloned().collect();
                    advisory::replay(&owner.hub.registry, &clients, &target, subscriber.key);
                }
                reader(cursor, Arc::default())
            }
        };
        waker.wake_by_ref();
        Ok(Self { target, source, notifier, waker })
    }

    pub fn close(self, owner: &Owner) {
        if let Source::Consume(reader) = self.source {
            owner.count_consumer(&self.target, self.notifier.subscriber.key, false);
            reader.dispatch.lock().leave(self.notifier.subscriber.key);
        }
        owner.dispatchers.release(self.target.key);
        owner.hub.registry.sweep_later(&self.target.address);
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
            let make = || (filtered(&self.cursor, subscriber.clone(), target, &dispatcher), dispatcher.round);
            let (consumer, _) = self.consumer.get_or_insert_with(make);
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
    subscriber: Arc<Subscriber>,
    target: &Destination,
    state: &Dispatcher,
) -> Consumer {
    let own_connection = subscriber.no_local.clone().filter(|_| target.stored().is_topic());
    let groups = state.groups.clone();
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
