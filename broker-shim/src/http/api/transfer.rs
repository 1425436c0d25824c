//! `/api/move`, `/api/retry` and `/api/replay`, which put stored messages in other queues.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use stowlog::{Cursor, Error, Message, Stored};

use super::selection::{Found, Selected, Selection, origin_of};
use crate::Address;
use crate::http::caller::Caller;
use crate::http::problem::{Problem, Result};
use crate::routing::Destination;
use crate::users::Right;

/// Messages are moved in batches of up to this many, or this many bytes.
const BATCH_MESSAGES: usize = 1024;
const BATCH_BYTES: usize = 256 << 10;
/// The most reasons for leaving messages that an answer tells apart.
const MAX_REASONS: usize = 10;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Move {
    from: Selection,
    into: Address,
    create: Option<bool>,
}

pub fn relocate(caller: &Caller, Move { from, into, create }: &Move) -> Result<Value> {
    let selected = from.resolve(caller)?;
    if selected.destination.address == *into {
        return Err(Problem::invalid("a queue cannot be moved into itself"));
    }
    let mut transfer = Transfer::new(&selected, |message| message)?;
    let target = caller.target(into, create.unwrap_or(true))?;
    transfer.run(&selected, |_| Ok(target.clone()))?;
    match transfer.full.is_empty() {
        true => Ok(transfer.answer()),
        false => Err(transfer.stopped_by(Problem::new(StatusCode::CONFLICT, at_limit(&target)))),
    }
}

/// A queue that cannot take its dead letters holds up no other queue's.
pub fn retry(caller: &Caller, selection: &Selection) -> Result<Value> {
    let selected = selection.resolve(caller)?;
    let mut transfer = Transfer::new(&selected, |message| message.with_dead_letter(None))?;
    transfer.run(&selected, |message| match message.dead_letter() {
        None => Err("not a dead letter".into()),
        Some(dead) if dead.from_topic => {
            Err("from a topic, where every subscriber would get it again".into())
        }
        Some(dead) => caller.target(&origin_of(dead), true).map_err(|problem| problem.reason),
    })?;
    Ok(transfer.answer())
}

fn at_limit(target: &Destination) -> String {
    format!("{} is at its limit", target.label)
}

struct Transfer {
    source: Cursor,
    edit: fn(Message) -> Message,
    moved: u64,
    /// How many messages stayed, for each reason.
    reasons: BTreeMap<String, u64>,
    /// The targets that have refused a message. They get no later ones, which keeps the order.
    full: HashSet<Address>,
}

impl Transfer {
    fn new(selected: &Selected, edit: fn(Message) -> Message) -> Result<Self> {
        let source =
            selected.cursor.clone().ok_or_else(|| Problem::invalid("delayed messages cannot be moved"))?;
        Ok(Self { source, edit, moved: 0, reasons: BTreeMap::new(), full: HashSet::new() })
    }

    /// `route` gives each message's target, or the reason that it stays.
    fn run(
        &mut self,
        selected: &Selected,
        route: impl Fn(&Message) -> Result<Arc<Destination>, String>,
    ) -> Result<()> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let outcome = selected.messages().try_for_each(|found| {
            match found? {
                Found::Waiting(stored) => match route(&stored) {
                    Ok(target) => {
                        bytes += stored.size();
                        batch.push((stored, target));
                    }
                    Err(reason) => self.leave(1, reason),
                },
                _ => self.leave(1, "damaged".into()),
            }
            if batch.len() == BATCH_MESSAGES || bytes >= BATCH_BYTES {
                bytes = 0;
                self.commit(std::mem::take(&mut batch))?;
            }
            Ok(())
        });
        outcome.and_then(|()| self.commit(batch)).map_err(|error| self.stopped_by(error.into()))
    }

    /// A refused batch is halved, until the first message that does not fit is found.
    fn commit(&mut self, mut batch: Vec<(Stored, Arc<Destination>)>) -> Result<(), Error> {
        let refused: Vec<_> =
            batch.extract_if(.., |(_, target)| self.full.contains(&target.address)).collect();
        refused.iter().for_each(|(_, target)| self.leave(1, at_limit(target)));
        let (messages, mut targets) = (batch.iter().map(|(stored, _)| Ok(stored.clone())), batch.iter());
        let route = |stored: Stored| Some((targets.next()?.1.stored().clone(), (self.edit)(stored.into())));
        let error = match self.source.move_each(messages, route) {
            Ok(moved) => {
                self.moved += moved;
                self.leave(batch.len() as u64 - moved, "held by a consumer".into());
                return Ok(());
            }
            Err(error) => error,
        };
        // The store may have committed part of the batch.
        let gone = batch.extract_if(.., |(stored, _)| matches!(self.source.get(stored.id()), Ok(None)));
        self.moved += gone.count() as u64;
        match (error, &batch[..]) {
            (Error::LimitReached(_), [(_, target)]) => {
                self.full.insert(target.address.clone());
                self.commit(batch)
            }
            (Error::LimitReached(_), _) => {
                let later = batch.split_off(batch.len() / 2);
                self.commit(batch).and_then(|()| self.commit(later))
            }
            (error, _) => Err(error),
        }
    }

    fn leave(&mut self, count: u64, reason: String) {
        let is_listed = self.reasons.len() < MAX_REASONS || self.reasons.contains_key(&reason);
        if count > 0 {
            *self.reasons.entry(if is_listed { reason } else { "other reasons".into() }).or_default() +=
                count;
        }
    }

    fn stopped_by(&self, problem: Problem) -> Problem {
        Problem::new(problem.status, format!("stopped after moving {}: {}", self.moved, problem.reason))
    }

    fn answer(&self) -> Value {
        json!({ "moved": self.moved, "left": self.reasons.values().sum::<u64>(), "reasons": self.reasons })
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    destination: String,
    into: Address,
    create: Option<bool>,
    since_ms: Option<u64>,
    until_ms: Option<u64>,
}

pub fn replay(
    caller: &Caller,
    Replay { destination, into, create, since_ms, until_ms }: &Replay,
) -> Result<Value> {
    let time = |millis| UNIX_EPOCH + Duration::from_millis(millis);
    let sent = time(since_ms.unwrap_or(0))..time(until_ms.unwrap_or(u64::MAX));
    if sent.is_empty() {
        return Err(Problem::invalid("the period must start before it ends"));
    }
    let source = caller.destination(destination, Right::Admin)?;
    let target = caller.target(into, create.unwrap_or(true))?;
    Ok(json!({ "replayed": source.stored().replay(sent, target.stored())? }))
}
