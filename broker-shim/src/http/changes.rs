//! The routes that change the store. Each answers once its change is durable, and is logged.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::time::{Duration, UNIX_EPOCH};

use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use stowlog::{Error, Message};

use super::browse::origin_of;
use super::caller::Caller;
use super::problem::{Posted, Problem};
use super::selection::{self, Selected, Selection};
use crate::Address;

/// How many acknowledgements a selective purge has on their way to the disk.
const ACKS_IN_FLIGHT: usize = 4096;

type Answer = Result<Json<Value>, Problem>;

async fn change<T: Debug + Send + 'static>(
    caller: Caller,
    action: &'static str,
    request: Posted<T>,
    work: fn(&Caller, &T) -> Result<Value, Problem>,
) -> Answer {
    let (request, turns) = (request?.0, caller.app.changes.clone());
    let logged = move || {
        let (outcome, user) = (work(&caller, &request), caller.identity.name());
        match &outcome {
            Ok(result) => tracing::info!(action, user, ?request, %result, "made a change"),
            Err(problem) => tracing::warn!(action, user, ?request, problem.reason, "could not make a change"),
        }
        outcome.map(Json)
    };
    turns.run(logged).await
}

pub async fn purge(Extension(caller): Extension<Caller>, request: Posted<Selection>) -> Answer {
    change(caller, "purge", request, |caller, selection| {
        let selected = selection.resolve(caller)?;
        let purged =
            if selected.is_everything() { selected.cursor.purge().wait() } else { discard(&selected) };
        Ok(json!({ "purged": purged? }))
    })
    .await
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

pub async fn relocate(Extension(caller): Extension<Caller>, request: Posted<Move>) -> Answer {
    change(caller, "move", request, |caller, Move { from, into }| {
        let (selected, target) = (from.resolve(caller)?, caller.target(into)?);
        move_each(&selected, |message| Some((target.destination().clone(), message)))
    })
    .await
}

/// A dead letter from a topic stays, since sending it there again would reach every subscriber.
pub async fn retry(Extension(caller): Extension<Caller>, request: Posted<Selection>) -> Answer {
    change(caller, "retry", request, |caller, selection| {
        move_each(&selection.resolve(caller)?, |message| {
            let origin = caller.target(&origin_of(message.dead_letter()?)).ok()?;
            Some((origin.destination().clone(), message.with_dead_letter(None)))
        })
    })
    .await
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

pub async fn replay(Extension(caller): Extension<Caller>, request: Posted<Replay>) -> Answer {
    change(caller, "replay", request, |caller, Replay { destination, into, since_ms, until_ms }| {
        let time = |millis| UNIX_EPOCH + Duration::from_millis(millis);
        let sent = time(since_ms.unwrap_or(0))..time(until_ms.unwrap_or(u64::MAX));
        if sent.is_empty() {
            return Err(Problem::invalid("the period must start before it ends"));
        }
        let (source, target) = (caller.place(destination)?, caller.target(into)?);
        Ok(json!({ "replayed": source.destination().replay(sent, target.destination())? }))
    })
    .await
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delete {
    destination: String,
}

pub async fn delete(Extension(caller): Extension<Caller>, request: Posted<Delete>) -> Answer {
    change(caller, "delete", request, |caller, Delete { destination }| {
        let (hub, place) = (&caller.app.shared.hub, caller.place(destination)?);
        hub.delete(&place.address);
        hub.store.flush().wait()?;
        Ok(json!({ "deleted": place.label }))
    })
    .await
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unsubscribe {
    destination: String,
    subscriber: String,
}

pub async fn unsubscribe(Extension(caller): Extension<Caller>, request: Posted<Unsubscribe>) -> Answer {
    change(caller, "unsubscribe", request, |caller, Unsubscribe { destination, subscriber }| {
        let topic = caller.place(destination)?;
        selection::cursor(caller, destination, Some(subscriber))?.unsubscribe().wait()?;
        caller.app.shared.hub.registry.suspect(&topic.address);
        Ok(json!({ "unsubscribed": subscriber }))
    })
    .await
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settle {
    xid: String,
    commit: bool,
}

pub async fn settle(Extension(caller): Extension<Caller>, request: Posted<Settle>) -> Answer {
    change(caller, "settle", request, |caller, Settle { xid, commit }| {
        caller.must_be_operator()?;
        let wanted = hex::decode(xid).map_err(|_| Problem::invalid("an xid is written in hexadecimal"))?;
        let found = caller.app.shared.hub.store.in_doubt()?.into_iter().find(|found| found.xid() == wanted);
        found.ok_or_else(|| Problem::unknown("transaction in doubt", xid))?.settle(*commit).wait()?;
        Ok(json!({ "committed": commit }))
    })
    .await
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Compact {}

pub async fn compact(Extension(caller): Extension<Caller>, request: Posted<Compact>) -> Answer {
    change(caller, "compact", request, |caller, Compact {}| {
        caller.must_be_operator()?;
        let store = &caller.app.shared.hub.store;
        let before = store.stats().journal_bytes;
        store.compact().wait()?;
        Ok(json!({ "freed_bytes": before.saturating_sub(store.stats().journal_bytes) }))
    })
    .await
}
