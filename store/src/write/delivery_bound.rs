//! The plans that move a [delivery bound](crate::format::rows::AckRow::bound).

use stowlog_journal::Class;

use super::sequencer::{ACK_BYTES, Halt, Reservation, Sequencer};
use crate::engine::Inner;
use crate::format::op::Op;
use crate::types::id::{AckStateId, CursorId};

impl Inner {
    /// A cursor's bounds that are ahead of its deliveries, each with where those have got to.
    pub fn bounds_ahead(&self, id: CursorId) -> impl Iterator<Item = (AckStateId, u64)> {
        let lanes = self.state.cursor(id).into_iter().flat_map(|(_, cursor)| &cursor.lanes);
        lanes.filter_map(move |acks| {
            let leases = self.dispatch.readers(id).and_then(|readers| readers.lanes.get(acks.id.lane));
            let delivered = leases.map_or(0, |leases| leases.delivered).max(acks.bound_at_boot());
            (acks.bound > delivered).then_some((acks.id, delivered))
        })
    }
}

impl Sequencer<'_> {
    /// Once its commit has resolved, the bound is durably at least this, under any kind of durability.
    pub fn raise_bound(&mut self, at: AckStateId, bound: u64) -> Result<(), Halt> {
        if self.state().ack_state(at).is_some_and(|(_, acks)| acks.bound < bound) {
            self.write(Class::Release, &Op::Bound { at, bound })?;
            self.must_sync();
        }
        Ok(())
    }

    /// Brings a cursor's bounds down to what has really been delivered, unless it has a consumer again.
    pub fn lower_idle_bounds(&mut self, id: CursorId) -> Result<(), Halt> {
        if self.inner.dispatch.load(id).0 == 0 { self.lower_bounds(&[id]) } else { Ok(()) }
    }

    /// Brings bounds down to what has really been delivered. No more may be delivered from these cursors.
    pub fn lower_bounds(&mut self, cursors: &[CursorId]) -> Result<(), Halt> {
        let high: Vec<_> = cursors.iter().flat_map(|id| self.inner.bounds_ahead(*id)).collect();
        self.open(Reservation::release(high.len() * ACK_BYTES))?;
        Ok(high.into_iter().try_for_each(|(at, bound)| self.emit(&Op::Bound { at, bound }))?)
    }
}
