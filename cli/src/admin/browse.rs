//! `stowlog admin browse` and `count`, and how the other commands choose messages.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};

use super::lists::{items, preview, text, time};
use crate::remote::Client;

const PAGE_MESSAGES: usize = 1000;

#[derive(clap::Args, Serialize)]
#[group(skip)]
pub struct Source {
    /// /queue/NAME, or /topic/NAME with --subscriber
    #[arg(value_name = "DEST")]
    destination: String,
    /// One durable subscriber to the topic, as `stat` names it
    #[arg(long, value_name = "NAME")]
    subscriber: Option<String>,
    /// The delayed messages, in place of those that are waiting
    #[arg(long, conflicts_with = "subscriber")]
    delayed: bool,
}

#[derive(clap::Args, Serialize)]
#[group(skip)]
pub struct Filter {
    #[command(flatten)]
    #[serde(flatten)]
    source: Source,
    /// Only the messages that match, such as "region = 'eu'"
    #[arg(long, value_name = "SQL")]
    selector: Option<String>,
    /// Only the dead letters that failed in this destination
    #[arg(long, value_name = "DEST")]
    origin: Option<String>,
    /// Only the dead letters with exactly this reason
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Only the messages that were there when `count` printed this mark
    #[arg(long, value_name = "MARK")]
    before: Option<String>,
}

#[derive(clap::Args, Serialize)]
#[group(skip)]
pub struct Selection {
    #[command(flatten)]
    #[serde(flatten)]
    filter: Filter,
    /// Only this message; may be repeated
    #[arg(long = "id", value_name = "ID")]
    ids: Option<Vec<String>>,
    /// Only the first so many
    #[arg(long = "count", value_name = "N")]
    limit: Option<usize>,
}

/// A GET whose parameters are the fields of a JSON object.
pub fn open(client: &Client, path: &str, query: &Value) -> anyhow::Result<ureq::Body> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let fields = query.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let fields: Vec<_> = fields.map(|(name, value)| (&**name, text(value))).collect();
    client.open(path, &fields.iter().map(|(name, value)| (*name, Some(&**value))).collect::<Vec<_>>())
}

/// Asks for the next part of a search, and advances `query` past it. `from` is null after the last part.
fn next_part(client: &Client, path: &str, query: &mut Value) -> anyhow::Result<Value> {
    let part: Value = serde_json::from_reader(io::BufReader::new(open(client, path, query)?.into_reader()))?;
    (query["from"], query["before"]) = (part["next"].clone(), part["before"].clone());
    Ok(part)
}

pub fn list(client: &Client, filter: &Filter, count: Option<usize>, json: bool) -> anyhow::Result<()> {
    let (mut out, mut wanted) = (io::BufWriter::new(io::stdout().lock()), count.unwrap_or(usize::MAX));
    let mut query = json!(filter);
    while wanted > 0 {
        query["limit"] = wanted.min(PAGE_MESSAGES).into();
        for message in items(&next_part(client, "/api/messages", &mut query)?["messages"]) {
            writeln!(out, "{}", if json { message.to_string() } else { summary(message) })?;
            wanted -= 1;
        }
        out.flush()?;
        if query["from"].is_null() {
            break;
        }
    }
    Ok(())
}

/// Adds up the parts of a count.
pub fn count(client: &Client, filter: &Filter) -> anyhow::Result<Value> {
    let (mut query, mut total) = (json!(filter), json!({}));
    let add = |sum: &mut Value, more: &Value| {
        *sum = (sum.as_u64().unwrap_or(0) + more.as_u64().unwrap_or(0)).into()
    };
    loop {
        let part = next_part(client, "/api/count", &mut query)?;
        add(&mut total["count"], &part["count"]);
        for group in ["origins", "reasons"] {
            part[group]
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(key, more)| add(&mut total[group][key], more));
        }
        if query["from"].is_null() {
            total["before"] = query["before"].take();
            return Ok(total);
        }
    }
}

fn summary(message: &Value) -> String {
    let content = message.get("damage").map_or_else(|| preview(message), text);
    let dead = message.get("dead_letter").filter(|dead| !dead.is_null());
    let origin = dead.map(|dead| format!("  (from {}: {})", text(&dead["origin"]), text(&dead["reason"])));
    let due = message.get("schedule").map(|schedule| format!("  (due {})", time(&schedule["due_ms"])));
    format!("{}  {content}{}{}", text(&message["id"]), origin.unwrap_or_default(), due.unwrap_or_default())
}
