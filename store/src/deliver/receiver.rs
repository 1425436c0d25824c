//! How one consumer takes its next message: pick it, load it, judge it, mark it and lease it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;

use crate::engine::{Core, Inner, Pick, STEPS_PER_POLL, Scan, View};
use crate::format::message as codec;
use crate::state::{Place, Progress, Viewer};
use crate::types::id::{AckStateId, CursorId, LaneId};
use crate::{Completion, Delivery, Error, Lease, Message, MessageId, Result, Verdict};

/// A filter may read all of a message, so a large one counts for a step for each this many bytes.
const BYTES_PER_STEP: usize = 256;
/// How far ahead of its deliveries a consumer marks messages as perhaps delivered. It grows with their
/// number, so that a busy consumer never waits for a mark, and a quiet one has few messages flagged in vain.
const MARK_STRIDE: std::ops::RangeInclusive<u64> = 16..=8192;

type Filter = Box<dyn FnMut(MessageId, &Message) -> Verdict + Send>;

pub(crate) struct Receiver {
    cursor: CursorId,
    number: u64,
    scan: Scan,
    pub filter: Option<Filter>,
    /// A message that the filter has taken, and that is waiting for its mark.
    chosen: Option<MessageId>,
    delivered: u64,
    /// The write that raises a mark, and whether the disk had no room for the last.
    marking: Option<Completion<()>>,
    cannot_mark: bool,
}

/// What a look under the lock has come to.
enum Look {
    Nothing,
    /// The waker has been registered for something that is on its way.
    Soon,
    Again,
    Fetch(LaneId, Place),
    Loaded {
        lane: LaneId,
        place: Place,
        bytes: Bytes,
        read_on: bool,
        claim: Option<Claim>,
    },
}

enum Claim {
    /// With `raise`, the mark is getting close.
    Taken { redelivered: bool, failures: u32, raise: bool },
    /// The mark has to be raised first.
    Unmarked,
    /// Someone else has taken or removed the message.
    Lost,
}

impl Receiver {
    /// Lists a new consumer with its cursor.
    pub fn join(core: &Core, cursor: CursorId) -> Self {
        let mut inner = core.lock();
        inner.flow.last_consumer += 1;
        let number = inner.flow.last_consumer;
        if let Some(found) = inner.state.cursor_mut(cursor) {
            found.consumers.push(Progress::new(number));
        }
        drop(inner);
        Self {
            cursor,
            number,
            scan: Scan::default(),
            filter: None,
            chosen: None,
            delivered: 0,
            marking: None,
            cannot_mark: false,
        }
    }

    /// Takes the consumer off its cursor's list. The last to leave lowers the marks.
    pub fn leave(&self, core: &Core) {
        let id = self.cursor;
        let mut inner = core.lock();
        let Some(destination) = inner.state.destinations.get_mut(&id.destination) else { return };
        let sleeper = destination.sleepers.remove(&self.number);
        let Some(cursor) = destination.cursors.get_mut(&id.number) else { return };
        cursor.consumers.retain(|progress| progress.consumer != self.number);
        let lower = cursor.consumers.is_empty() && cursor.tracks.iter().any(|track| track.mark.is_ahead());
        drop(inner);
        drop(sleeper);
        if lower {
            drop(core.submit(
                None,
                move |sequencer| match sequencer.state.cursor(id)?.1.consumers.is_empty() {
                    true => sequencer.lower_marks(&[id]),
                    false => Ok(()),
                },
            ));
        }
    }

    pub fn rewind(&mut self, core: &Core) {
        if let Some(progress) = core.lock().state.progress(self.cursor, self.number) {
            *progress = Progress::new(self.number);
        }
        (self.scan, self.chosen) = (Scan::default(), None);
    }

    /// With `wait`, it is pending until there is a message.
    pub fn poll_next(
        &mut self,
        core: &Arc<Core>,
        waker: &Waker,
        wait: bool,
    ) -> Poll<Result<Option<Delivery>>> {
        let mut steps = 0;
        while steps < STEPS_PER_POLL {
            steps += 1;
            let (lane, place, bytes, claim) = match core.with(|inner| self.look(core, inner, waker, wait))? {
                Look::Nothing if !wait => return Poll::Ready(Ok(None)),
                Look::Nothing | Look::Soon => return Poll::Pending,
                Look::Again => continue,
                Look::Fetch(lane, place) => match ready!(self.scan.poll_fetch(core, lane, &place, waker))
                    .map_err(|error| core.notice(error))?
                {
                    Some(cause) => return Poll::Ready(Err(self.set_aside(core, lane, &place, cause))),
                    None => continue,
                },
                Look::Loaded { lane, place, bytes, read_on, claim } => {
                    if read_on {
                        self.scan.read_on(core, lane, &place);
                    }
                    (lane, place, bytes, claim)
                }
            };
            steps += bytes.len() / BYTES_PER_STEP;
            let track = AckStateId::new(self.cursor, lane);
            let message = codec::decode(lane, &place, &bytes)
                .map_err(|cause| self.set_aside(core, lane, &place, cause))?
                .0
                .arrived();
            let judged = self.chosen.take() == Some(place.id(lane));
            let verdict = self
                .filter
                .as_mut()
                .filter(|_| !judged)
                .map_or(Verdict::Take, |filter| filter(place.id(lane), &message));
            let claim = claim
                .map_or_else(|| core.with(|inner| self.claim(inner, track, place.sequence, verdict)), Ok)?;
            match claim {
                Claim::Lost => {}
                Claim::Unmarked => {
                    self.chosen = Some(place.id(lane));
                    ready!(self.poll_mark(core, track, place.sequence, waker))?;
                }
                Claim::Taken { redelivered, failures, raise } => {
                    let lease = Lease::new(core.clone(), track.cursor, place.id(lane), place.size);
                    if verdict == Verdict::Discard {
                        lease.ack().refusal().map_or(Ok(()), Err)?;
                        continue;
                    }
                    self.delivered += 1;
                    if raise && self.marking.as_ref().is_none_or(Completion::is_done) {
                        self.cannot_mark &= self.marking.take().is_none_or(|last| last.refusal().is_some());
                        // Polling starts the write. If it fails, the delivery that needs it finds out.
                        drop(self.poll_mark(core, track, place.sequence, Waker::noop()));
                    }
                    return Poll::Ready(Ok(Some(Delivery { message, lease, redelivered, failures })));
                }
            }
        }
        waker.wake_by_ref();
        Poll::Pending
    }

    fn look(&mut self, core: &Core, inner: &mut Inner, waker: &Waker, wait: bool) -> Result<Look> {
        let Inner { state, flow } = inner;
        let below_order = flow.visible_below(state.counters.next_order);
        let destination = state.destinations.get_mut(&self.cursor.destination).ok_or(Error::Deleted)?;
        let cursor = &mut **destination.cursors.get_mut(&self.cursor.number).ok_or(Error::Deleted)?;
        let progress = Progress::find(&mut cursor.consumers, self.number).ok_or(Error::Deleted)?;
        let (table, lanes, tracks) = (&state.table, &destination.lanes[..], &cursor.tracks[..]);
        let view = View { table, lanes, tracks, viewer: Viewer::Consumer, by_priority: true, below_order };
        Ok(match self.scan.pick(core, &view, progress)? {
            Pick::Again => Look::Again,
            Pick::Later if flow.poll_visible(waker).is_ready() => Look::Again,
            Pick::Later => Look::Soon,
            Pick::Nothing => {
                if wait {
                    destination.sleepers.insert(self.number, waker.clone());
                }
                Look::Nothing
            }
            Pick::Found(lane, place) => {
                let Some((bytes, read_on)) = self.scan.bytes(core, lane, &place) else {
                    return Ok(Look::Fetch(lane, place));
                };
                // With no filter to ask, taking the message now saves taking the lock again.
                let claim = self.filter.is_none().then(|| {
                    self.claim(inner, AckStateId::new(self.cursor, lane), place.sequence, Verdict::Take)
                });
                Look::Loaded { lane, place, bytes, read_on, claim: claim.transpose()? }
            }
        })
    }

    fn stride(&self) -> u64 {
        (2 * self.delivered).clamp(*MARK_STRIDE.start(), *MARK_STRIDE.end())
    }

    /// Acts on a verdict, and moves this consumer past the message.
    fn claim(&self, inner: &mut Inner, id: AckStateId, sequence: u64, verdict: Verdict) -> Result<Claim> {
        let Inner { state, flow } = inner;
        let destination = state.destinations.get_mut(&id.lane.destination()).ok_or(Error::Deleted)?;
        let at = destination.lane_index(id.lane).ok_or(Error::Deleted)?;
        let cursor = &mut **destination.cursors.get_mut(&id.cursor).ok_or(Error::Deleted)?;
        let (track, mut claim) = (&mut cursor.tracks[at], Claim::Lost);
        if verdict != Verdict::Skip
            && (self.filter.is_none() || track.shows(&state.table, Viewer::Consumer, sequence)?)
        {
            let marked = verdict == Verdict::Take && !id.lane.is_volatile() && !cursor.temporary;
            if marked
                && !self.cannot_mark
                && sequence >= track.mark.allowed(flow.visible_below(state.counters.next_order))
            {
                return Ok(Claim::Unmarked);
            }
            let (failures, raise) = (
                track.failures(&state.table, sequence)?,
                marked && sequence + self.stride() / 2 >= track.mark.written,
            );
            claim =
                Claim::Taken { redelivered: failures > 0 || track.was_delivered(sequence), failures, raise };
            track.lease(sequence);
        }
        Progress::find(&mut cursor.consumers, self.number)
            .ok_or(Error::Deleted)?
            .lane(id.lane)
            .pass(sequence);
        Ok(claim)
    }

    /// Ready once a write that marks `sequence`, or an earlier one that may not, is durable.
    fn poll_mark(
        &mut self,
        core: &Core,
        track: AckStateId,
        sequence: u64,
        waker: &Waker,
    ) -> Poll<Result<()>> {
        let mark = sequence + self.stride();
        let marking = self
            .marking
            .get_or_insert_with(|| core.submit(None, move |sequencer| sequencer.raise_mark(track, mark)));
        let outcome = ready!(Pin::new(marking).poll(&mut Context::from_waker(waker)));
        // Consuming is the way out of a full disk, so it goes on even if the flag then cannot be kept exact.
        (self.marking, self.cannot_mark) = (None, matches!(outcome, Err(Error::DiskFull)));
        Poll::Ready(if self.cannot_mark { Ok(()) } else { outcome })
    }

    /// Keeps a damaged message from all consumers until the store is reopened, and reports it.
    fn set_aside(&self, core: &Core, lane: LaneId, place: &Place, cause: &'static str) -> Error {
        let id = AckStateId::new(self.cursor, lane);
        let mut inner = core.lock();
        if inner.state.shows(id, Viewer::Consumer, place.sequence).unwrap_or(false) {
            inner.state.track_mut(id).into_iter().for_each(|track| track.leased.insert(place.sequence));
        }
        drop(inner);
        let error = core.damaged(lane, place, cause);
        core.report(&error);
        error
    }
}
