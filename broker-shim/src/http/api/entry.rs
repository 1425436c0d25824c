//! How a message is shown: as an entry in a page, and as a file.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde::de::IgnoredAny;
use stowlog::Message;

use super::selection::{Found, origin_of};
use crate::address::PRIVATE_PREFIX;
use crate::epoch_millis;

const PREVIEW_BYTES: usize = 4096;
/// How files of common kinds start. A download gets no extension that the sender chose, since it might be run.
const SIGNATURES: [(&[u8], &str); 7] = [
    (b"\x89PNG", "png"),
    (b"\xff\xd8\xff", "jpg"),
    (b"GIF8", "gif"),
    (b"%PDF-", "pdf"),
    (b"PK\x03\x04", "zip"),
    (b"\x1f\x8b", "gz"),
    (b"<?xml", "xml"),
];

#[derive(Serialize)]
#[serde(untagged)]
pub enum Entry {
    Intact {
        id: String,
        timestamp_ms: u64,
        expires_ms: Option<u64>,
        priority: u8,
        persistent: bool,
        /// Whether a consumer holds it.
        in_flight: bool,
        dead_letter: Option<DeadLetter>,
        #[serde(skip_serializing_if = "Option::is_none")]
        schedule: Option<Schedule>,
        #[serde(flatten)]
        contents: Contents,
    },
    Damaged {
        id: String,
        damage: String,
    },
}

#[derive(Serialize)]
pub struct Contents {
    headers: Vec<(String, String)>,
    body_bytes: usize,
    #[serde(flatten)]
    preview: Preview,
}

#[derive(Serialize)]
pub struct DeadLetter {
    origin: String,
    subscriber: Option<String>,
    failures: u32,
    reason: String,
}

#[derive(Serialize)]
pub struct Schedule {
    due_ms: u64,
    /// None means for ever.
    repeats: Option<u32>,
    period_ms: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Preview {
    Body(String),
    BodyBase64(String),
}

impl Entry {
    pub fn of(found: &Found, in_flight: bool) -> Self {
        let id = found.id().to_string();
        let message = match found.message() {
            Ok(message) => message,
            Err(damaged) => return Entry::Damaged { id, damage: damaged.to_string() },
        };
        Entry::Intact {
            id,
            timestamp_ms: epoch_millis(message.timestamp()),
            expires_ms: message.expiry().map(epoch_millis),
            priority: message.priority(),
            persistent: message.is_persistent(),
            in_flight,
            dead_letter: message.dead_letter().map(|dead| DeadLetter {
                origin: origin_of(dead).to_string(),
                subscriber: dead.subscription.clone(),
                failures: dead.failures,
                reason: dead.reason.clone(),
            }),
            schedule: match found {
                Found::Delayed(delayed) => Some(Schedule {
                    due_ms: epoch_millis(delayed.due),
                    repeats: Some(delayed.repeats).filter(|&repeats| repeats != u32::MAX),
                    period_ms: delayed.period.as_millis() as u64,
                }),
                _ => None,
            },
            contents: Contents::of(message),
        }
    }
}

impl Contents {
    pub fn of(message: &Message) -> Self {
        let public = message.headers().filter(|(name, _)| !name.starts_with(PRIVATE_PREFIX));
        Self {
            headers: public.map(|(name, value)| (name.into(), value.into())).collect(),
            body_bytes: message.body().len(),
            preview: Preview::of(message.body()),
        }
    }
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

/// About what a message adds to a page.
pub fn listed_bytes(message: &Message) -> usize {
    message.size() - message.body().len().saturating_sub(PREVIEW_BYTES)
}

/// The extension that fits the body as a file.
pub fn extension(message: &Message) -> &'static str {
    let body = message.body();
    if let Some((_, extension)) = SIGNATURES.iter().find(|(start, _)| body.starts_with(start)) {
        return extension;
    }
    let Ok(text) = str::from_utf8(body) else { return "bin" };
    let declared = message.header("content-type").and_then(|kind| kind.split(';').next()).map(str::trim);
    match declared {
        _ if text.contains('\0') => "bin",
        Some("application/json") => "json",
        Some("application/xml" | "text/xml") => "xml",
        Some("text/csv") => "csv",
        _ if text.trim_start().starts_with(['{', '['])
            && serde_json::from_str::<IgnoredAny>(text).is_ok() =>
        {
            "json"
        }
        _ => "txt",
    }
}
