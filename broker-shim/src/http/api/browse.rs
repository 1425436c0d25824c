//! `/api/messages` and `/api/body`, which read messages without consuming them.

use std::time::{Duration, Instant};

use axum::Json;
use axum::http::header;
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use stowlog::{DeadLetter, Error, Stored};

use super::selection;
use crate::address::PRIVATE_PREFIX;
use crate::http::caller::Caller;
use crate::http::problem::Problem;
use crate::{Address, Kind, epoch_millis};

const DEFAULT_PAGE_MESSAGES: usize = 50;
const MAX_PAGE_MESSAGES: usize = 1000;
/// A page ends early once its headers and previews come to this, or its search has taken this long.
const PAGE_BYTES: usize = 512 << 10;
const SEARCH_TIME: Duration = Duration::from_secs(1);
const PREVIEW_BYTES: usize = 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PageQuery {
    destination: String,
    subscriber: Option<String>,
    selector: Option<String>,
    #[serde(default)]
    from: u64,
    limit: Option<usize>,
}

#[derive(Default, Serialize)]
pub struct Page {
    messages: Vec<Entry>,
    /// The `from` of the next page. It is text because it can be too large for JavaScript's numbers.
    next: Option<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Entry {
    Intact {
        id: String,
        timestamp_ms: u64,
        expires_ms: Option<u64>,
        priority: u8,
        persistent: bool,
        headers: Vec<(String, String)>,
        dead_letter: Option<DeadLetterInfo>,
        body_bytes: usize,
        #[serde(flatten)]
        preview: Preview,
    },
    Damaged {
        id: String,
        damage: String,
    },
}

#[derive(Serialize)]
struct DeadLetterInfo {
    origin: String,
    subscriber: Option<String>,
    failures: u32,
    reason: String,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Preview {
    Body(String),
    BodyBase64(String),
}

pub fn messages(caller: &Caller, query: PageQuery) -> Result<Json<Page>, Problem> {
    let limit = query.limit.unwrap_or(DEFAULT_PAGE_MESSAGES);
    if !(1..=MAX_PAGE_MESSAGES).contains(&limit) {
        return Err(Problem::invalid(format!("the limit must be from 1 to {MAX_PAGE_MESSAGES}")));
    }
    let selector = selection::selector(query.selector.as_deref())?;
    let cursor = selection::cursor(caller, &query.destination, query.subscriber.as_deref())?;
    let mut browser = cursor.browse().in_arrival_order();
    browser.seek(query.from);
    let (mut page, mut bytes, deadline) = (Page::default(), 0, Instant::now() + SEARCH_TIME);
    for (seen, found) in browser.enumerate() {
        let id = match &found {
            Ok(message) => message.id(),
            Err(Error::Damaged(damaged)) => damaged.id,
            Err(error) => return Err(error.clone().into()),
        };
        if page.messages.len() == limit || bytes >= PAGE_BYTES || (seen > 0 && Instant::now() > deadline) {
            page.next = Some(id.order().to_string());
            break;
        }
        match found {
            Ok(message) if selector.as_ref().is_none_or(|selector| selector.matches(&message)) => {
                bytes += message.size() - message.body().len().saturating_sub(PREVIEW_BYTES);
                page.messages.push(Entry::of(&message));
            }
            Ok(_) => {}
            Err(error) => {
                page.messages.push(Entry::Damaged { id: id.to_string(), damage: error.to_string() })
            }
        }
    }
    Ok(Json(page))
}

impl Entry {
    fn of(message: &Stored) -> Self {
        let public = message.headers().filter(|(name, _)| !name.starts_with(PRIVATE_PREFIX));
        Entry::Intact {
            id: message.id().to_string(),
            timestamp_ms: epoch_millis(message.timestamp()),
            expires_ms: message.expiry().map(epoch_millis),
            priority: message.priority(),
            persistent: message.is_persistent(),
            headers: public.map(|(name, value)| (name.into(), value.into())).collect(),
            dead_letter: message.dead_letter().map(|dead| DeadLetterInfo {
                origin: origin_of(dead).to_string(),
                subscriber: dead.subscription.clone(),
                failures: dead.failures,
                reason: dead.reason.clone(),
            }),
            body_bytes: message.body().len(),
            preview: Preview::of(message.body()),
        }
    }
}

pub fn origin_of(dead: &DeadLetter) -> Address {
    Address::new(if dead.from_topic { Kind::Topic } else { Kind::Queue }, &dead.origin)
}

impl Preview {
    fn of(body: &[u8]) -> Self {
        let start = &body[..body.len().min(PREVIEW_BYTES)];
        let text_bytes = match str::from_utf8(start) {
            Ok(_) => start.len(),
            // It is text, and the cut fell inside a character.
            Err(error) if error.error_len().is_none() && start.len() < body.len() => error.valid_up_to(),
            Err(_) => return Preview::BodyBase64(BASE64_STANDARD.encode(start)),
        };
        Preview::Body(String::from_utf8_lossy(&start[..text_bytes]).into())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BodyQuery {
    destination: String,
    subscriber: Option<String>,
    id: String,
}

/// Always a download, whatever the message says that it is, so that no browser runs it.
pub fn body(caller: &Caller, query: BodyQuery) -> Result<impl IntoResponse + use<>, Problem> {
    let cursor = selection::cursor(caller, &query.destination, query.subscriber.as_deref())?;
    let message = cursor.get(query.id.parse()?)?.ok_or_else(|| Problem::unknown("message", query.id))?;
    let disposition = format!("attachment; filename=\"{}.bin\"", message.id());
    Ok(([(header::CONTENT_DISPOSITION, disposition)], message.body().clone()))
}
