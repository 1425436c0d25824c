//! Acknowledgements, rejections, the end of a back-off, and purges.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use smallvec::SmallVec;
use stowlog_journal::Class;

use super::dead_letter::DeadLettering;
use super::sequencer::{ACK_BYTES, Halt, Reservation, Sequencer};
use crate::engine::Core;
use crate::format::catalog::Kind;
use crate::format::keys::{self, Key};
use crate::format::op::{OP_BYTES, Op, Span};
use crate::state::{Viewer, seek};
use crate::types::id::{AckStateId, CursorId, LaneId};
use crate::types::time::millis;
use crate::{Completion, Error, MAX_KEY_BYTES, Message, MessageId, Result};

/// How long a message backs off when it should become a dead letter, and there is no room for one.
const BACK_OFF_ON_A_FULL_DISK: Duration = Duration::from_secs(5);
/// More than the rows of a message that has been rejected take.
const BYTES_PER_FAILED_MESSAGE: usize = 512;

/// A span that turns out to be partly gone is acknowledged a message at a time, so none is longer than this.
const MAX_SPAN_MESSAGES: u64 = 1024;

/// A message that its consumer has failed to process.
pub(crate) struct Rejection {
    pub at: AckStateId,
    pub sequence: u64,
    /// A message that skips the journal has to be copied to become a dead letter.
    pub message: Option<Message>,
}

impl Core {
    /// Acknowledges a message that the caller holds the lease of. If that is refused, it is given back.
    #[inline]
    pub fn acknowledge_lease(&self, at: AckStateId, sequence: u64, size: u32) -> Completion<()> {
        let plan = move |sequencer: &mut Sequencer<'_>| sequencer.acknowledge_one(at, sequence, size);
        self.submit_then(None, plan, move |inner, is_admitted| {
            if !is_admitted {
                inner.dispatch.give_back(at, sequence..sequence + 1);
            }
        })
    }

    /// As [`Core::acknowledge_lease`], for any number.
    pub fn acknowledge_leased(&self, mut spans: Vec<(AckStateId, Span)>) -> Completion<()> {
        spans.dedup_by(|(at, span), (earlier_at, earlier)| {
            let fits = at == earlier_at && earlier.count + span.count <= MAX_SPAN_MESSAGES;
            earlier.joined(*span).filter(|_| fits).map(|joined| *earlier = joined).is_some()
        });
        let (spans, mut next) = (Arc::<[_]>::from(spans), 0);
        let leased = spans.clone();
        self.submit_then(
            None,
            move |sequencer| sequencer.acknowledge(&spans, &mut next),
            move |inner, is_admitted| {
                leased
                    .iter()
                    .filter(|_| !is_admitted)
                    .for_each(|(at, span)| inner.dispatch.give_back(*at, span.sequences()));
            },
        )
    }

    /// Rejects messages that the caller holds the leases of. If that is refused, they are given back.
    pub fn reject_leased(&self, rejections: Vec<Rejection>, reason: &str) -> Completion<()> {
        let cut = (0..=MAX_KEY_BYTES.min(reason.len())).rfind(|at| reason.is_char_boundary(*at)).unwrap_or(0);
        let bytes = rejections
            .iter()
            .filter_map(|rejection| rejection.message.as_ref())
            .map(Message::size)
            .reduce(|a, b| a + b);
        let leased: Vec<_> = rejections.iter().map(|rejection| (rejection.at, rejection.sequence)).collect();
        let (reason, done) = (reason[..cut].to_owned(), Arc::new(AtomicUsize::new(0)));
        let next = done.clone();
        let plan = move |sequencer: &mut Sequencer<'_>| {
            rejections
                .get(next.load(Relaxed))
                .map(|rejection| sequencer.reject(rejection, &reason))
                .transpose()?;
            if next.fetch_add(1, Relaxed) + 1 >= rejections.len() { Ok(()) } else { Err(Halt::Continue) }
        };
        self.submit_then(bytes, plan, move |inner, _| {
            let left = leased.into_iter().skip(done.load(Relaxed));
            left.for_each(|(at, sequence)| inner.dispatch.give_back(at, sequence..sequence + 1));
        })
    }
}

impl Sequencer<'_> {
    /// The whole plan of acknowledging one message, if it is still there.
    #[inline]
    fn acknowledge_one(&mut self, at: AckStateId, sequence: u64, size: u32) -> Result<(), Halt> {
        if self.inner.shows(at, Viewer::All, sequence)? {
            self.open(Reservation::ack_in(at.lane))?;
            self.count_ack(at, Span::one(sequence, size))?;
        }
        Ok(())
    }

    /// The whole plan of acknowledging a message by its id.
    pub fn acknowledge_id(&mut self, cursor: CursorId, id: MessageId) -> Result<(), Halt> {
        self.state().cursor(cursor)?;
        let Some(run) = self.state().find_message(cursor, Viewer::All, id)? else { return Ok(()) };
        self.acknowledge_one(AckStateId::new(cursor, id.lane), id.sequence, run.sizes.get(0))
    }

    /// The whole plan of acknowledging what is still there of `spans`, from the one at `next` on.
    fn acknowledge(&mut self, spans: &[(AckStateId, Span)], next: &mut usize) -> Result<(), Halt> {
        let (mut live, mut done, mut need) = (SmallVec::<[_; 8]>::new(), 0, Reservation::NOTHING);
        for &(at, span) in &spans[*next..] {
            if need.journal_bytes >= self.core.small_batch_bytes() / 2 {
                break;
            }
            let (before, view) = (live.len(), self.inner.view(at, Viewer::Browser));
            if view.map_or(Ok(false), |view| view.shows_all(span.sequences()))? {
                live.push((at, span));
            } else {
                // Some have been removed meanwhile, or a transaction holds them.
                for sequence in span.sequences() {
                    if self.inner.shows(at, Viewer::All, sequence)? {
                        live.push((at, Span::of(&self.state().live_run(at.lane, sequence..sequence + 1)?)));
                    }
                }
            }
            (before..live.len()).for_each(|_| need += Reservation::ack_in(at.lane));
            done += 1;
        }
        self.open(need)?;
        live.into_iter().try_for_each(|(at, span)| self.count_ack(at, span))?;
        *next += done;
        if *next == spans.len() { Ok(()) } else { Err(Halt::Continue) }
    }

    /// Acknowledges on a user's behalf.
    #[inline]
    pub(super) fn count_ack(&mut self, at: AckStateId, span: Span) -> Result<()> {
        self.counters(at.lane).acknowledged += span.count;
        self.emit_ack(at, span)
    }

    /// The whole plan of a rejection.
    fn reject(&mut self, Rejection { at, sequence, message }: &Rejection, reason: &str) -> Result<(), Halt> {
        let (at, sequence, state) = (*at, *sequence, self.state());
        let Some((_, acks)) = state.ack_state(at) else { return Ok(()) };
        if !self.inner.shows(at, Viewer::Browser, sequence)? {
            self.inner.dispatch.give_back(at, sequence..sequence + 1);
            return Ok(());
        }
        let failures = acks.failures(state.table(), sequence)?.saturating_add(1);
        let policy = state.destination(at.lane.destination())?.policy();
        let (mut backoff, is_last) = (policy.backoff_after(failures), policy.is_last_failure(failures));
        // Each message with a count of failures adds to the index, so a full disk keeps only some for each lane.
        let most_failed = (self.core.small_batch_bytes() / BYTES_PER_FAILED_MESSAGE) as u64;
        let is_counted = failures > 1 || acks.failed < most_failed || !self.core.is_low_on_room(self.inner);
        let can_move = !at.lane.is_volatile() || message.is_some();
        if let Some(dead) = DeadLettering::new(state, at, failures, reason)?.filter(|_| is_last && can_move) {
            let run = state.live_run(at.lane, sequence..sequence + 1)?;
            let letter = dead.letter(at.lane, &run, message.clone());
            let has_room = self.core.has_room_to_move(self.inner, dead.queue(state));
            match if has_room { self.open(dead.room(&letter)) } else { Err(Error::DiskFull.into()) } {
                // Those behind it can be consumed meanwhile, and make room.
                Err(Halt::Fail(Error::DiskFull)) => backoff = backoff.max(BACK_OFF_ON_A_FULL_DISK),
                opened => return opened.and_then(|()| Ok(self.dead_letter(&dead, at, &run, &letter)?)),
            }
        }
        if !is_counted {
            self.inner.dispatch.give_back(at, sequence..sequence + 1);
            return Ok(());
        }
        let until_ms = if backoff.is_zero() { 0 } else { self.core.runtime.unix_ms() + millis(backoff) };
        self.write(Class::Release, &Op::Reject { at, sequence, failures, until_ms })
    }

    /// The whole plan of ending the back-offs with these keys.
    pub fn retry(&mut self, keys: &[Key]) -> Result<(), Halt> {
        self.open(Reservation::release(keys.len() * ACK_BYTES))?;
        for [at_ms, lane, cursor, sequence] in keys.iter().map(|key| keys::numbers(key)) {
            self.emit(&Op::Retry { at: AckStateId { lane: LaneId(lane), cursor }, sequence, at_ms })?;
        }
        Ok(())
    }

    /// The whole plan of a purge. Returns how many messages it has removed.
    pub fn purge(&mut self, id: CursorId) -> Result<u64, Halt> {
        let (destination, cursor) = self.state().cursor(id)?;
        let count = destination.backlog(cursor).0 - cursor.held();
        self.write(Class::Release, &Op::Purge { id }).map(|()| count)
    }

    /// The whole plan of purging some of a cursor's messages that came before `order`. Returns how many, which
    /// is zero once there are none left.
    pub fn purge_some_before(&mut self, id: CursorId, order: u64) -> Result<u64, Halt> {
        let (state, mut spans) = (self.state(), Vec::new());
        let (destination, most) =
            (state.cursor(id)?.0, (self.core.small_batch_bytes() / 2 / OP_BYTES).min(1024));
        for lane in &destination.lanes {
            let (at, mut within) =
                (AckStateId::new(id, lane.id), 0..seek(state.table().tree(), lane, order)?);
            let Some(view) = self.inner.view(at, Viewer::Browser) else { continue };
            while let Some(range) = view.next(within.clone())?.filter(|_| spans.len() < most) {
                let run = state.live_run(lane.id, range)?;
                within.start = run.end();
                spans.push((at, Span::of(&run)));
            }
        }
        let is_delayed = matches!(destination.kind, Kind::Delayed { .. });
        self.open(Reservation::release((spans.len() + 1) * 2 * ACK_BYTES))?;
        for &(at, span) in &spans {
            self.emit_ack(at, span)?;
            if is_delayed {
                let [from, to] =
                    [span.first, span.sequences().end].map(|sequence| keys::repeat_key(at.lane, sequence));
                self.emit(&Op::Clear { from: &from, to: &to })?;
            }
        }
        if is_delayed && !spans.is_empty() {
            self.emit(&Op::OrphanedTimers { exist: true })?;
        }
        Ok(spans.iter().map(|(_, span)| span.count).sum())
    }
}
