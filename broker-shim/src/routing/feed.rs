//! One subscription's reading of one destination.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use stowlog::{Browser, Consumer, Cursor, Error, Message, Stored, Verdict};

use super::dispatch::{Dispatch, Table};
use super::groups::Group;
use super::inbox::{Note, Seat, wire_bytes};
use super::registry::Place;
use super::{RECIPIENT_HEADER, SENDER_HEADER};

/// The most messages that a feed handles before another gets a turn.
const MESSAGES_PER_TURN: usize = 64;

/// Tells a session which of its feeds to look at, so that the idle ones cost nothing.
struct Bell {
    seat: Arc<Seat>,
    place_key: u64,
    has_rung: AtomicBool,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.has_rung.swap(true, Ordering::AcqRel) {
            self.seat.tell(Note::Ready(self.place_key));
        }
    }
}

enum Source {
    Browse(Browser),
    Consume(Reader),
}

struct Reader {
    cursor: Cursor,
    dispatch: Arc<Dispatch>,
    /// With the round of the dispatch that it was made for.
    consumer: Option<(Consumer, u64)>,
    /// The connection whose own messages are left out.
    muted_sender: Option<String>,
}

/// How a feed's turn ended.
pub enum Turn {
    /// It has more, or is waiting for the disk. Its bell has rung or will.
    Busy,
    /// It has nothing. Its bell will ring when it may have.
    Idle,
    /// It has given all that it ever will.
    Finished,
}

pub struct Feed {
    pub place: Arc<Place>,
    source: Source,
    bell: Arc<Bell>,
    waker: Waker,
}

impl Feed {
    pub fn browsing(seat: &Arc<Seat>, place: Arc<Place>, browser: Browser) -> Self {
        Self::new(seat, place, Source::Browse(browser))
    }

    pub fn consuming(
        seat: &Arc<Seat>,
        place: Arc<Place>,
        cursor: Cursor,
        dispatch: Arc<Dispatch>,
        muted_sender: Option<String>,
    ) -> Self {
        let reader = Reader { cursor, dispatch: dispatch.clone(), consumer: None, muted_sender };
        let feed = Self::new(seat, place, Source::Consume(reader));
        dispatch.lock().join(seat.clone(), feed.waker.clone());
        feed
    }

    fn new(seat: &Arc<Seat>, place: Arc<Place>, source: Source) -> Self {
        let bell = Arc::new(Bell { seat: seat.clone(), place_key: place.key, has_rung: false.into() });
        bell.wake_by_ref();
        Self { place, source, waker: bell.clone().into(), bell }
    }

    pub fn is_browsing(&self) -> bool {
        matches!(self.source, Source::Browse(_))
    }

    /// Deals messages to inboxes, or shows browsed ones, until about `room_bytes` have gone.
    /// With `ends`, having nothing to take finishes the feed. Also returns how many it handled.
    pub fn take_turn(
        &mut self,
        mut room_bytes: usize,
        ends: bool,
        mut show: impl FnMut(&Stored, &Place),
    ) -> (usize, Result<Turn, Error>) {
        let Self { place, source, bell, waker } = self;
        let (seat, mut context) = (&bell.seat, Context::from_waker(waker));
        bell.has_rung.swap(false, Ordering::AcqRel);
        let mut handled = 0;
        while handled < MESSAGES_PER_TURN && room_bytes > 0 {
            let step = match source {
                Source::Browse(browser) => browser.poll_next(&mut context).map_ok(|stored| {
                    if seat.selector.as_ref().is_none_or(|selector| selector.matches(&stored)) {
                        show(&stored, place);
                    }
                    wire_bytes(&stored)
                }),
                Source::Consume(_) if !seat.spend_credit() => break,
                Source::Consume(reader) => reader.deal_one(seat, place, &mut context),
            };
            match step {
                Poll::Pending => return (handled, Ok(Turn::Busy)),
                Poll::Ready(None) => return (handled, Ok(if ends { Turn::Finished } else { Turn::Idle })),
                Poll::Ready(Some(Ok(bytes))) => room_bytes = room_bytes.saturating_sub(bytes),
                Poll::Ready(Some(Err(error @ Error::Damaged { .. }))) => {
                    tracing::error!(%error, destination = place.label, "passed over a damaged message");
                }
                Poll::Ready(Some(Err(error))) => return (handled, Err(error)),
            }
            handled += 1;
        }
        bell.wake_by_ref();
        (handled, Ok(Turn::Busy))
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        if let Source::Consume(reader) = &self.source {
            reader.dispatch.lock().leave(self.bell.seat.key);
        }
    }
}

impl Reader {
    /// Takes one message with a credit already spent, deals it, and gives its size. It is pending
    /// only for the disk: `None` means that there is nothing to take.
    fn deal_one(
        &mut self,
        seat: &Arc<Seat>,
        place: &Arc<Place>,
        context: &mut Context,
    ) -> Poll<Option<Result<usize, Error>>> {
        let mut table = self.dispatch.lock();
        let mut taken = Poll::Ready(None);
        if table.may_take(seat) {
            // The old one outlives the making of the new, or the store would see its last consumer leave.
            let _old = self.consumer.take_if(|(_, round)| *round != table.round);
            let (consumer, _) = self.consumer.get_or_insert_with(|| {
                (filtered(&self.cursor, seat, place, &table, self.muted_sender.clone()), table.round)
            });
            taken = consumer.poll_try_recv(context).map(Result::transpose);
            // Only this call has a later send ring the bell.
            if matches!(taken, Poll::Ready(None))
                && let Poll::Ready(latecomer) = consumer.poll_recv(context)
            {
                taken = Poll::Ready(Some(latecomer));
            }
        }
        if !matches!(taken, Poll::Ready(Some(Ok(_)))) {
            seat.add_credit(1);
        }
        taken.map_ok(|delivery| {
            let bytes = wire_bytes(&delivery);
            table.deal(seat, delivery, place);
            bytes
        })
    }
}

/// A consumer that passes over what is not for this seat. On a topic nobody else will want it.
fn filtered(
    cursor: &Cursor,
    seat: &Arc<Seat>,
    place: &Place,
    table: &Table,
    muted_sender: Option<String>,
) -> Consumer {
    let (seat, groups) = (seat.clone(), table.groups.clone());
    let recipient = place.address.is_advisory().then(|| seat.key.to_string());
    if seat.selector.is_none() && groups.is_none() && muted_sender.is_none() && recipient.is_none() {
        return cursor.consumer();
    }
    let unwanted = if cursor.destination().is_topic() { Verdict::Discard } else { Verdict::Skip };
    cursor.consumer().with_id_filter(move |id, message: &Message| {
        let is_wanted = seat.selector.as_ref().is_none_or(|selector| selector.holds_for(id, message))
            && muted_sender.as_deref().is_none_or(|muted| message.header(SENDER_HEADER) != Some(muted))
            && recipient
                .as_deref()
                .is_none_or(|us| message.header(RECIPIENT_HEADER).is_none_or(|key| key == us))
            && !groups.as_ref().is_some_and(|groups| {
                Group::of(message).is_some_and(|group| groups.lock().must_skip(group, seat.key))
            });
        if is_wanted { Verdict::Take } else { unwanted }
    })
}
