//! The plans that move a track's [mark](crate::state::AckState::mark).

use stowlog_journal::Class;

use crate::engine::{Halt, Need, Sequencer};
use crate::state::{OP_BYTES, Op};
use crate::types::id::{AckStateId, CursorId};

impl Sequencer<'_> {
    pub fn raise_mark(&mut self, id: AckStateId, mark: u64) -> Result<(), Halt> {
        let visible = self.flow.visible_below(self.state.counters.next_order);
        let Some(old) = self.state.track(id).map(|(_, track)| track.mark).filter(|old| old.written < mark)
        else {
            return Ok(());
        };
        self.write(Class::Release, &Op::Mark { track: id, mark })?;
        let order = self.state.take_order();
        let mark = &mut self.state.track_mut(id).expect("the track has just been marked").mark;
        (mark.durable, mark.order) = (old.allowed(visible), order);
        Ok(())
    }

    /// Brings the marks down to what has really been delivered, once the cursors have no consumers.
    pub fn lower_marks(&mut self, cursors: &[CursorId]) -> Result<(), Halt> {
        let tracks = cursors
            .iter()
            .filter_map(|id| self.state.cursor(*id).ok())
            .flat_map(|(_, cursor)| &cursor.tracks);
        let high: Vec<_> = tracks
            .filter(|track| track.mark.is_ahead())
            .map(|track| (track.id(), track.mark.delivered))
            .collect();
        self.open(Need::release(high.len() * OP_BYTES))?;
        Ok(high.into_iter().try_for_each(|(track, mark)| self.emit(&Op::Mark { track, mark }))?)
    }
}
