//! `/api/messages`, `/api/count` and `/api/body`, which read messages without consuming them.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::header;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};

use super::entry::{self, Entry};
use super::selection::{Found, Selected, Selection, origin_of};
use crate::http::caller::Caller;
use crate::http::problem::{Problem, Result};

const DEFAULT_PAGE_MESSAGES: usize = 50;
const MAX_PAGE_MESSAGES: usize = 1000;
/// A page ends early once its headers and previews come to this.
const PAGE_BYTES: usize = 512 << 10;
const SEARCH_TIME: Duration = Duration::from_secs(1);
/// The most origins that one count tells apart, and the most reasons.
const MAX_GROUPS: usize = 100;

/// How far one request's search got.
#[derive(Serialize)]
struct Progress {
    searched: u64,
    /// The `from` that continues it.
    next: Option<String>,
    /// With this, a later request covers nothing that has arrived since.
    before: String,
}

/// Passes each match to `visit`, until that breaks or the time is up.
fn search(selected: &Selected, mut visit: impl FnMut(&Found) -> ControlFlow<()>) -> Result<Progress> {
    let mut progress = Progress { searched: 0, next: None, before: selected.before.to_string() };
    let (deadline, mut is_done) = (Instant::now() + SEARCH_TIME, false);
    for found in selected.candidates() {
        let found = found?;
        if is_done {
            progress.next = Some(found.id().order().to_string());
            break;
        }
        progress.searched += 1;
        is_done = selected.matches(&found) && visit(&found).is_break() || Instant::now() > deadline;
    }
    Ok(progress)
}

#[derive(Serialize)]
pub struct Page {
    messages: Vec<Entry>,
    /// Of all the pages, where that is known without a search.
    total: Option<u64>,
    #[serde(flatten)]
    progress: Progress,
}

pub fn messages(caller: &Caller, selection: Selection) -> Result<Json<Page>> {
    let limit = selection.limit.unwrap_or(DEFAULT_PAGE_MESSAGES);
    if !(1..=MAX_PAGE_MESSAGES).contains(&limit) {
        return Err(Problem::invalid(format!("the limit must be from 1 to {MAX_PAGE_MESSAGES}")));
    }
    let (selected, mut messages, mut bytes) = (selection.resolve(caller)?, Vec::new(), 0);
    let progress = search(&selected, |found| {
        bytes += found.message().map_or(0, entry::listed_bytes);
        messages.push(Entry::of(
            found,
            selected.cursor.as_ref().is_some_and(|cursor| cursor.is_in_flight(found.id())),
        ));
        let is_full = messages.len() == limit || bytes >= PAGE_BYTES;
        if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    let total = (selected.is_prefix() && selection.before.is_none()).then_some(selected.total);
    Ok(Json(Page { messages, total, progress }))
}

#[derive(Serialize)]
pub struct Count {
    count: u64,
    origins: BTreeMap<String, u64>,
    reasons: BTreeMap<String, u64>,
    #[serde(flatten)]
    progress: Progress,
}

pub fn count(caller: &Caller, selection: Selection) -> Result<Json<Count>> {
    let (mut count, mut origins, mut reasons) = (0, BTreeMap::new(), BTreeMap::new());
    let progress = search(&selection.resolve(caller)?, |found| {
        count += 1;
        if let Some(dead) = found.message().ok().and_then(|message| message.dead_letter()) {
            for (groups, key) in
                [(&mut origins, origin_of(dead).to_string()), (&mut reasons, dead.reason.clone())]
            {
                if groups.len() < MAX_GROUPS || groups.contains_key(&key) {
                    *groups.entry(key).or_default() += 1;
                }
            }
        }
        if selection.limit == Some(count as usize) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })?;
    Ok(Json(Count { count, origins, reasons, progress }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BodyQuery {
    destination: String,
    subscriber: Option<String>,
    #[serde(default)]
    delayed: bool,
    id: String,
}

/// Always a download, whatever the message says that it is, so that no browser runs it.
pub fn body(caller: &Caller, query: BodyQuery) -> Result<impl IntoResponse + use<>> {
    let BodyQuery { destination, subscriber, delayed, id } = query;
    let selection =
        Selection { destination, subscriber, delayed, ids: Some(vec![id.clone()]), ..Default::default() };
    let found =
        selection.resolve(caller)?.messages().next().ok_or_else(|| Problem::unknown("message", id))??;
    let message = found.message().map_err(Problem::internal)?;
    let disposition = format!("attachment; filename=\"{}.{}\"", found.id(), entry::extension(message));
    Ok(([(header::CONTENT_DISPOSITION, disposition)], message.body().clone()))
}
