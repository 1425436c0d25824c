//! The routes that change the store. Each answers once its change is durable, and is logged.

use std::collections::VecDeque;
use std::time::{Duration, UNIX_EPOCH};

use serde::Deserialize;
use serde_json::{Value, json};
use stowlog::{Error, Message};

use super::browse::origin_of;
use super::selection::{self, Selected, Selection};
use crate::Address;
use crate::http::caller::Caller;
use crate::http::problem::Problem;

/// How many acknowledgements a selective purge has on their way to the disk.
const ACKS_IN_FLIGHT: usize = 4096;

type Answer = Result<Value, Problem>;

pub fn purge(caller: &Caller, selection: &Selection) -> Answer {
    let selected = selection.resolve(caller)?;
    let purged = if selected.is_everything() { selected.cursor.purge().wait() } else { discard(&selected) };
    Ok(json!({ "purged": purged? }))
}

fn discard(selected: &Selected) -> Result<u64, Error> {
    let (mut count, mut pending) = (0, VecDeque::new());
    for found in selected.messages() {
        pending.push_back(selected.cursor.ack(match found {
            Ok(message) => message.id(),
            Err(Error::Damaged(damaged)) => damaged.id,
            Err(error) => return Err(error),
        }));
        count += 1;
        if pending.len() > ACKS_IN_FLIGHT {
            pending.drain(..ACKS_IN_FLIGHT / 2).try_for_each(|ack| ack.wait())?;
        }
    }
    pending.into_iter().try_for_each(|ack| ack.wait()).map(|()| count)
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Move {
    from: Selection,
    into: Address,
}

pub fn relocate(caller: &Caller, Move { from, into }: &Move) -> Answer {
    let (selected, target) = (from.resolve(caller)?, caller.target(into)?);
    move_each(&selected, |message| Some((target.stored().clone(), message)))
}

/// A dead letter from a topic stays, since sending it there again would reach every subscriber.
pub fn retry(caller: &Caller, selection: &Selection) -> Answer {
    move_each(&selection.resolve(caller)?, |message| {
        let origin = caller.target(&origin_of(message.dead_letter()?)).ok()?;
        Some((origin.stored().clone(), message.with_dead_letter(None)))
    })
}

fn move_each(
    selected: &Selected,
    mut route: impl FnMut(Message) -> Option<(stowlog::Destination, Message)>,
) -> Result<Value, Problem> {
    let mut seen = 0;
    let messages = selected.messages().inspect(|_| seen += 1);
    let moved = selected.cursor.move_each(messages, |stored| route(stored.into()))?;
    Ok(json!({ "moved": moved, "left": seen - moved }))
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    destination: String,
    into: Address,
    since_ms: Option<u64>,
    until_ms: Option<u64>,
}

pub fn replay(caller: &Caller, Replay { destination, into, since_ms, until_ms }: &Replay) -> Answer {
    let time = |millis| UNIX_EPOCH + Duration::from_millis(millis);
    let sent = time(since_ms.unwrap_or(0))..time(until_ms.unwrap_or(u64::MAX));
    if sent.is_empty() {
        return Err(Problem::invalid("the period must start before it ends"));
    }
    let (source, target) = (caller.place(destination)?, caller.target(into)?);
    Ok(json!({ "replayed": source.stored().replay(sent, target.stored())? }))
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delete {
    destination: String,
}

pub fn delete(caller: &Caller, Delete { destination }: &Delete) -> Answer {
    let (hub, place) = (&caller.app.shared.hub, caller.place(destination)?);
    hub.delete(&place.address);
    hub.store.flush().wait()?;
    Ok(json!({ "deleted": place.label }))
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unsubscribe {
    destination: String,
    subscriber: String,
}

pub fn unsubscribe(caller: &Caller, Unsubscribe { destination, subscriber }: &Unsubscribe) -> Answer {
    let topic = caller.place(destination)?;
    selection::cursor(caller, destination, Some(subscriber))?.unsubscribe().wait()?;
    caller.app.shared.hub.registry.sweep_later(&topic.address);
    Ok(json!({ "unsubscribed": subscriber }))
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settle {
    xid: String,
    commit: bool,
}

pub fn settle(caller: &Caller, Settle { xid, commit }: &Settle) -> Answer {
    caller.must_be_operator()?;
    let wanted = hex::decode(xid).map_err(|_| Problem::invalid("an xid is written in hexadecimal"))?;
    let found = caller.app.shared.hub.store.in_doubt()?.into_iter().find(|found| found.xid() == wanted);
    found.ok_or_else(|| Problem::unknown("transaction in doubt", xid))?.settle(*commit).wait()?;
    Ok(json!({ "committed": commit }))
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Compact {}

pub fn compact(caller: &Caller, Compact {}: &Compact) -> Answer {
    caller.must_be_operator()?;
    let store = &caller.app.shared.hub.store;
    let before = store.stats().journal_bytes;
    store.compact().wait()?;
    Ok(json!({ "freed_bytes": before.saturating_sub(store.stats().journal_bytes) }))
}
