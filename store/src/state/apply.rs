//! What each op does to the state.

use std::sync::Arc;

use stowlog_journal::Location;

use super::{
    AckState, Cursor, Destination, Dirty, Kind, Op, Phase, Place, State, Table, Viewer, last_value_key,
};
use crate::format::keys::{self, Key, Tag};
use crate::types::id::{AckStateId, CursorId, DestinationId, LaneId};
use crate::{MessageId, Policy, Result};

/// What an op counts for among the dirty bytes. A place takes this much in a vector that is growing.
const OP_COST: usize = 64;
/// Each new duplicate key pushes out at most this many old ones, so a window shrinks in small steps.
const MAX_FORGOTTEN: usize = 2;

/// Why an op could not be applied.
pub(crate) enum ApplyError {
    /// It does not follow from the state. The sequencer never writes such an op.
    Misfit,
    Failed(crate::Error),
}

impl ApplyError {
    pub fn into_error(self) -> crate::Error {
        match self {
            Self::Failed(error) => error,
            Self::Misfit => crate::Error::bad_index("a change does not fit the state that it holds"),
        }
    }
}

impl From<crate::Error> for ApplyError {
    fn from(error: crate::Error) -> Self {
        Self::Failed(error)
    }
}

impl Dirty {
    fn destination(&mut self, id: DestinationId, destination: &mut Destination) {
        if !std::mem::replace(&mut destination.dirty, true) {
            self.destinations.push(id);
        }
    }

    fn cursor(&mut self, id: CursorId, cursor: &mut Cursor) {
        if !std::mem::replace(&mut cursor.dirty, true) {
            self.cursors.push(id);
        }
    }

    fn sweep(&mut self, lane: LaneId, range: std::ops::Range<u64>) {
        if !range.is_empty() {
            self.sweeps.entry(lane).or_default().add(range);
        }
    }
}

impl State {
    /// Applies `op`, whose record is at `location` and has a value of `value_bytes`.
    pub fn apply(&mut self, op: &Op<'_>, location: Location, value_bytes: usize) -> Result<(), ApplyError> {
        self.dirty.bytes += OP_COST;
        match *op {
            Op::Append { id, expires_ms, envelope_bytes } => {
                let size = (value_bytes as u32).checked_sub(envelope_bytes).ok_or(ApplyError::Misfit)?;
                self.append(
                    id.lane,
                    Place { sequence: id.sequence, order: id.order, expires_ms, location, size },
                )?;
            }
            Op::Ack { track, sequence, size } => self.acknowledge(track, sequence, size)?,
            Op::Remove { lane, sequence, size } => {
                let destination = self.destinations.get(&lane.destination()).ok_or(ApplyError::Misfit)?;
                for cursor in destination.readers().map(|(number, _)| *number).collect::<Vec<_>>() {
                    if self.shows(AckStateId { lane, cursor }, Viewer::Browser, sequence)? {
                        self.acknowledge(AckStateId { lane, cursor }, sequence, size)?;
                    }
                }
            }
            Op::Hold { track, sequence, size } => {
                self.change_track(track, sequence, |track, table| track.hold(table, sequence, size))?;
            }
            Op::Release { track, sequence, size } => {
                self.change_track(track, sequence, |track, table| track.release(table, sequence, size))?;
                self.offer_again(track, sequence);
            }
            Op::Reject { track, sequence, failures, until_ms } => {
                self.change_track(track, sequence, |track, table| {
                    track.reject(table, sequence, failures, until_ms != 0)
                })?;
                match until_ms {
                    0 => self.offer_again(track, sequence),
                    _ => self.put(&rouse_key(until_ms, track, sequence), &[]),
                }
            }
            Op::Rouse { track, sequence, at_ms } => {
                self.table.delete(&rouse_key(at_ms, track, sequence));
                if self.track(track).is_some()
                    && self.change_track(track, sequence, |t, table| t.rouse(table, sequence))?
                {
                    self.offer_again(track, sequence);
                }
            }
            Op::Mark { track, mark } => self.change_track(track, 0, |track, _| {
                track.mark.written = mark;
                Ok(())
            })?,
            Op::Put { key, value } => self.put(&key.into(), value),
            Op::Delete { key } => self.table.delete(&key.into()),
            Op::Remember { key, id, destination } => self.remember(destination, key, id)?,
            Op::SetLastValue { key, id } => {
                self.change_destination(id.lane.destination())?.has_last_values = true;
                self.set_last_value(key, id);
            }
            Op::Create { id, ref kind } => self.create(id, kind.clone())?,
            Op::Configure { id, ref policy } => self.configure(id, policy)?,
            Op::Advance { id, ref phase } => self.advance(id, phase.clone())?,
            Op::Destroy { id } => self.destroy(id)?,
            Op::Subscribe { id, name, note } => self.subscribe(id, name, note, name.is_empty())?,
            Op::Unsubscribe { id } => self.unsubscribe(id)?,
            Op::Purge { id } => self.purge(id)?,
            Op::Boot { order } => self.boot(order)?,
        }
        Ok(())
    }

    fn change_destination(&mut self, id: DestinationId) -> Result<&mut Destination, ApplyError> {
        let destination = self.destinations.get_mut(&id).ok_or(ApplyError::Misfit)?;
        self.dirty.destination(id, destination);
        Ok(destination)
    }

    /// Changes a track at a sequence that its lane has reached.
    fn change_track<T>(
        &mut self,
        id: AckStateId,
        sequence: u64,
        change: impl FnOnce(&mut AckState, &mut Table) -> Result<T>,
    ) -> Result<T, ApplyError> {
        let destination = self.destinations.get_mut(&id.lane.destination()).ok_or(ApplyError::Misfit)?;
        let at = destination.lane_index(id.lane).filter(|at| sequence < destination.lanes[*at].end);
        let (at, cursor) = at.zip(destination.cursors.get_mut(&id.cursor)).ok_or(ApplyError::Misfit)?;
        self.dirty.cursor(id.cursor(), cursor);
        Ok(change(&mut cursor.tracks[at], &mut self.table)?)
    }

    fn put(&mut self, key: &Key, value: &[u8]) {
        if let Some(bound) = self.timers.iter_mut().find(|bound| bound.first() == key.first())
            && key <= bound
        {
            *bound = key.clone();
            self.has_timer_work = true;
        }
        self.table.put(key, value);
    }

    fn append(&mut self, id: LaneId, place: Place) -> Result<(), ApplyError> {
        let destination = self.destinations.get_mut(&id.destination()).ok_or(ApplyError::Misfit)?;
        self.dirty.destination(id.destination(), destination);
        let at = destination.lane_index(id).unwrap_or_else(|| {
            for (&number, cursor) in &mut destination.cursors {
                self.dirty.cursor(CursorId { destination: id.destination(), number }, cursor);
            }
            destination.add_lane(id, place.sequence)
        });
        let lane = &mut destination.lanes[at];
        if place.sequence != lane.end || place.order >= u64::MAX / 2 || lane.end >= u64::MAX / 2 {
            return Err(ApplyError::Misfit);
        }
        lane.end += 1;
        lane.total_bytes += u64::from(place.size);
        lane.push(place);
        self.counters.next_order = self.counters.next_order.max(place.order + 1);
        if place.expires_ms != 0 {
            let first = self.dirty.first_expiry_ms.get_or_insert(place.expires_ms);
            *first = place.expires_ms.min(*first);
        }
        if !destination.sleepers.is_empty() {
            self.wake.extend(std::mem::take(&mut destination.sleepers).into_values());
        }
        Ok(())
    }

    fn acknowledge(&mut self, id: AckStateId, sequence: u64, size: u32) -> Result<(), ApplyError> {
        self.change_track(id, sequence, |track, table| track.acknowledge(table, sequence, size))?;
        self.releases += 1;
        let destination = &self.destinations[&id.lane.destination()];
        if destination.has_retainer() && !id.cursor().retains() {
            self.has_timer_work |= self.consumed.insert(id.lane.destination());
        }
        // A checkpoint looks at every fresh place anyway.
        if destination.lanes.iter().any(|lane| lane.id == id.lane && sequence < lane.fresh_start()) {
            self.dirty.sweep(id.lane, sequence..sequence + 1);
        }
        if destination.has_last_values {
            self.forget_last_value(id, sequence)?;
        }
        Ok(())
    }

    fn remember(&mut self, id: DestinationId, key: &str, message: MessageId) -> Result<(), ApplyError> {
        let by_key = |key: &[u8]| keys::duplicate_key(id, key);
        let by_age = |age: u64| Tag::DuplicateAge.key().number(id.0).number(age);
        let destination = self.change_destination(id)?;
        let (newest, window) = (destination.duplicates.end, destination.policy().duplicate_window);
        let oldest = destination.duplicates.start;
        let kept_from =
            (newest + 1).saturating_sub(window.into()).clamp(oldest, oldest + MAX_FORGOTTEN as u64);
        destination.duplicates = kept_from..newest + 1;
        self.table.write(&by_key(key.as_bytes()), &message);
        self.table.put(&by_age(newest), key.as_bytes());
        for age in oldest..kept_from {
            if let Some(forgotten) = self.table.get(&by_age(age))?.map(|key| by_key(&key)) {
                self.table.delete(&forgotten);
            }
            self.table.delete(&by_age(age));
        }
        Ok(())
    }

    fn create(&mut self, id: DestinationId, kind: Kind) -> Result<(), ApplyError> {
        if id.0 != self.counters.last_id + 1 {
            return Err(ApplyError::Misfit);
        }
        if let Kind::Delayed { target } = kind {
            self.change_destination(target)?.delayed = Some(id);
        }
        self.counters.last_id = id.0;
        self.insert_destination(id, Destination::new(kind));
        match self.change_destination(id)?.is_topic() {
            true => Ok(()),
            false => self.subscribe(id.own_cursor(), "", "", false),
        }
    }

    fn configure(&mut self, id: DestinationId, policy: &Policy) -> Result<(), ApplyError> {
        let destination = self.change_destination(id)?;
        let (retained, retainer) =
            (destination.has_retainer(), CursorId { destination: id, number: CursorId::RETAINER });
        destination.policy = Some(Arc::new(policy.clone()));
        if retained {
            self.has_timer_work |= self.consumed.insert(id);
        }
        match (retained, policy.retains()) {
            (false, true) => self.subscribe(retainer, "", "", false),
            (true, false) => self.unsubscribe(retainer),
            _ => Ok(()),
        }
    }

    fn advance(&mut self, id: DestinationId, phase: Phase) -> Result<(), ApplyError> {
        if let Some(xid) = self.phase(id).ok_or(ApplyError::Misfit)?.xid().map(Vec::from) {
            self.xids.remove(&xid);
        }
        self.xids.extend(phase.xid().map(Vec::from));
        self.change_destination(id)?.kind = Kind::Staging(phase);
        self.has_timer_work = true;
        Ok(())
    }

    fn destroy(&mut self, id: DestinationId) -> Result<(), ApplyError> {
        let destination = self.destinations.get(&id).ok_or(ApplyError::Misfit)?;
        let numbers: Vec<_> = destination.cursors.keys().copied().collect();
        if matches!(destination.kind, Kind::Delayed { .. })
            && destination.cursors.values().any(|cursor| destination.backlog(cursor).0 > 0)
        {
            (self.counters.has_orphaned_timers, self.orphans_from, self.has_timer_work) =
                (true, Tag::Due.key(), true);
        }
        // With no cursor left to keep a key, they can all go at once.
        if std::mem::take(&mut self.change_destination(id)?.has_last_values) {
            for lane in &self.destinations[&id].lanes {
                self.table.clear(last_value_key(lane.id, &[]));
                self.table.clear(Tag::LastValueOf.lane(lane.id));
            }
        }
        for number in numbers {
            self.unsubscribe(CursorId { destination: id, number })?;
        }
        let destination = self.destinations.remove(&id).ok_or(ApplyError::Misfit)?;
        match &destination.kind {
            Kind::Named(address) => drop(self.names[usize::from(address.topic)].remove(&address.name)),
            Kind::Delayed { .. } => self.table.clear(Tag::Repeat.key().number(id.0)),
            Kind::Staging(_) => drop(self.stagings.remove(&id)),
        }
        self.table.delete(&Tag::Destination.key().number(id.0));
        if !destination.duplicates.is_empty() {
            self.table.clear(keys::duplicate_key(id, &[]));
            self.table.clear(Tag::DuplicateAge.key().number(id.0));
        }
        destination.delayed.map_or(Ok(()), |delayed| self.destroy(delayed))
    }

    fn subscribe(&mut self, id: CursorId, name: &str, note: &str, temporary: bool) -> Result<(), ApplyError> {
        let destination = self.destinations.get_mut(&id.destination).ok_or(ApplyError::Misfit)?;
        destination.add_cursor(id, name, note, temporary);
        self.dirty.cursor(id, destination.cursors.get_mut(&id.number).expect("it has just been added"));
        self.dirty.bytes += name.len() + note.len();
        self.counters.last_id = self.counters.last_id.max(id.number);
        Ok(())
    }

    /// Notes that all that a cursor has yet to acknowledge may be about to die. Returns where that starts in each lane.
    fn sweep_backlog(&mut self, id: CursorId) -> Result<Vec<(LaneId, u64)>, ApplyError> {
        let mut starts = Vec::new();
        let destination = self.destinations.get(&id.destination).ok_or(ApplyError::Misfit)?;
        let cursor = destination.cursors.get(&id.number).ok_or(ApplyError::Misfit)?;
        for (lane, track) in destination.lanes.iter().zip(&cursor.tracks) {
            let start = track.unacked.skip_acknowledged(&self.table, 0)?;
            self.dirty.sweep(lane.id, start..lane.fresh_start());
            starts.push((lane.id, start));
        }
        if destination.has_retainer() {
            self.has_timer_work |= self.consumed.insert(id.destination);
        }
        self.releases += 1;
        Ok(starts)
    }

    fn unsubscribe(&mut self, id: CursorId) -> Result<(), ApplyError> {
        let passed = self.sweep_backlog(id)?;
        let destination = self.destinations.get_mut(&id.destination).ok_or(ApplyError::Misfit)?;
        let cursor = destination.cursors.remove(&id.number).ok_or(ApplyError::Misfit)?;
        destination.subscriptions.remove(&cursor.name);
        self.wake.extend(
            cursor.consumers.iter().filter_map(|progress| destination.sleepers.remove(&progress.consumer)),
        );
        if id.retains() {
            self.table.clear(Tag::Retained.key().number(id.destination.0));
        }
        cursor.tracks.iter().for_each(|track| track.clear(&mut self.table));
        self.table.delete(&Tag::Cursor.key().number(id.destination.0).number(id.number));
        Ok(self.forget_last_values(id, passed)?)
    }

    fn purge(&mut self, id: CursorId) -> Result<(), ApplyError> {
        let passed = self.sweep_backlog(id)?;
        let destination = self.destinations.get_mut(&id.destination).ok_or(ApplyError::Misfit)?;
        let cursor = destination.cursors.get_mut(&id.number).ok_or(ApplyError::Misfit)?;
        self.dirty.cursor(id, cursor);
        for (lane, track) in destination.lanes.iter().zip(&mut cursor.tracks) {
            track.purge(&mut self.table, lane.end, lane.total_bytes)?;
        }
        Ok(self.forget_last_values(id, passed)?)
    }

    fn boot(&mut self, order: u64) -> Result<(), ApplyError> {
        self.counters.next_order = self.counters.next_order.max(order);
        let (from, to) = keys::volatile_range();
        self.table.clear_range(from, to);
        let (mut temporary, mut temporary_cursors) = (Vec::new(), Vec::new());
        for (&id, destination) in &mut self.destinations {
            if destination.address().is_some_and(|address| address.temporary) {
                temporary.push(id);
            }
            for (&number, cursor) in &mut destination.cursors {
                let id = CursorId { destination: id, number };
                temporary_cursors.extend(cursor.temporary.then_some(id));
                let mut lowered = false;
                for (lane, AckState { mark, .. }) in destination.lanes.iter().zip(&mut cursor.tracks) {
                    lowered |= mark.written > lane.end;
                    mark.written = mark.written.min(lane.end);
                    (mark.inherited, mark.delivered) = (mark.written, mark.written);
                }
                if lowered {
                    self.dirty.cursor(id, cursor);
                }
            }
        }
        temporary_cursors.into_iter().try_for_each(|id| self.unsubscribe(id))?;
        temporary.into_iter().try_for_each(|id| self.destroy(id))?;
        let unprepared: Vec<_> =
            self.stagings.iter().filter(|id| self.phase(**id) == Some(&Phase::Open)).copied().collect();
        unprepared.into_iter().try_for_each(|id| self.advance(id, Phase::RolledBack))
    }
}

fn rouse_key(at_ms: u64, track: AckStateId, sequence: u64) -> Key {
    Tag::Rouse.key_for(track.lane).number(at_ms).number(track.lane.0).number(track.cursor).number(sequence)
}
