use std::ops::Range;

use super::ack_state::Unacked;
use super::sets::{CHUNK, Chunk};
use super::table::Table;
use crate::Result;
use crate::format::run::Run;

/// Tells which messages of a lane some cursor has yet to acknowledge. It is quickest asked in order.
pub(crate) struct Liveness<'a> {
    table: &'a Table,
    cursors: Vec<Unacked>,
    /// Every message from here on is live.
    frontier: u64,
    chunk: Option<(u64, Chunk)>,
}

impl<'a> Liveness<'a> {
    pub fn new(table: &'a Table, cursors: Vec<Unacked>) -> Self {
        let frontier = cursors.iter().map(|cursor| cursor.frontier).min().unwrap_or(u64::MAX);
        Self { table, cursors, frontier, chunk: None }
    }

    fn chunk(&mut self, index: u64) -> Result<Chunk> {
        if let Some((_, chunk)) = self.chunk.filter(|(cached, _)| *cached == index) {
            return Ok(chunk);
        }
        let add =
            |live: Chunk, cursor: &Unacked| cursor.chunk(self.table, index).map(|chunk| live.union(chunk));
        Ok(self.chunk.insert((index, self.cursors.iter().try_fold(Chunk::EMPTY, add)?)).1)
    }

    /// The first live message in `within`.
    pub fn first(&mut self, mut within: Range<u64>) -> Result<Option<u64>> {
        while !within.is_empty() {
            let skip = |cursor: &Unacked| cursor.skip_acknowledged(self.table, within.start);
            let start =
                self.cursors.iter().try_fold(within.end, |at, cursor| skip(cursor).map(|own| own.min(at)))?;
            within.start = (start / CHUNK + 1) * CHUNK;
            if let Some(found) = self.next(start..within.start.min(within.end))? {
                return Ok(Some(found.start));
            }
        }
        Ok(None)
    }

    /// The first stretch of live messages in `within`.
    pub fn next(&mut self, within: Range<u64>) -> Result<Option<Range<u64>>> {
        let (mut at, mut found) = (within.start, None::<Range<u64>>);
        while at < within.end {
            let index = at / CHUNK;
            let next = match at >= self.frontier {
                true => Some(at..within.end),
                false => self.chunk(index)?.ranges(index, at..within.end).next(),
            };
            match (&mut found, next) {
                (Some(found), Some(next)) if next.start == found.end => found.end = next.end,
                (Some(_), _) => break,
                (None, Some(next)) => found = Some(next),
                (None, None) if within.end <= (index + 1) * CHUNK => break,
                (None, None) => {
                    let skip = |cursor: &Unacked| cursor.skip_acknowledged(self.table, (index + 1) * CHUNK);
                    at = self
                        .cursors
                        .iter()
                        .try_fold(within.end, |at, cursor| skip(cursor).map(|own| own.min(at)))?;
                }
            }
            at = found.as_ref().map_or(at, |found| found.end);
        }
        Ok(found)
    }

    /// Adds the live parts of `run` to `into`.
    pub fn live_parts(&mut self, run: &Run, into: &mut Vec<Run>) -> Result<()> {
        let mut from = run.sequence;
        while let Some(live) = self.next(from..run.end())? {
            from = live.end;
            into.extend(run.part(live));
        }
        Ok(())
    }

    /// The live parts of `runs`.
    pub fn retain(&mut self, runs: &[Run]) -> Result<Vec<Run>> {
        let mut live = Vec::new();
        runs.iter().try_for_each(|run| self.live_parts(run, &mut live)).map(|()| live)
    }
}
