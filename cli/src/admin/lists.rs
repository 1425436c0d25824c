//! `stowlog admin connections` and `jobs`, as tables.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;
use tabwriter::TabWriter;

use crate::directory::print_result;

/// In milliseconds since the Unix epoch. RFC 3339 has no later dates.
const YEAR_10000: u64 = 253_402_300_800_000;
const SHOWN_CHARACTERS: usize = 100;

pub fn connections(answer: &Value, json: bool) -> anyhow::Result<()> {
    if answer["hidden"].as_u64() > Some(0) {
        eprintln!("stowlog: your rights hide {} of the connections", answer["hidden"]);
    }
    let heading = "ID\tADDRESS\tUSER\tCLIENT ID\tHOLDS\tLAST SETTLED\tSUBSCRIPTIONS";
    print(answer, json, "connections", heading, |found| {
        let settled = found["since_settled_ms"].as_u64().map(|millis| Duration::from_secs(millis / 1000));
        let settled =
            settled.map_or("never".into(), |since| format!("{} ago", humantime::format_duration(since)));
        let read: Vec<_> = items(&found["subscriptions"]).map(|own| text(&own["destination"])).collect();
        let fields = ["id", "address", "user", "client_id", "unacknowledged"].map(|key| text(&found[key]));
        format!("{}\t{settled}\t{}", fields.join("\t"), read.join(" "))
    })
}

pub fn jobs(answer: &Value, json: bool) -> anyhow::Result<()> {
    print(answer, json, "jobs", "ID\tWHEN\tNEXT\tTO\tBODY", |job| {
        let destinations = items(&job["destinations"]).map(text).collect::<Vec<_>>().join(",");
        [text(&job["id"]), text(&job["cron"]), time(&job["due_ms"]), destinations, preview(job)].join("\t")
    })
}

fn print(
    answer: &Value,
    json: bool,
    key: &str,
    heading: &str,
    row: fn(&Value) -> String,
) -> anyhow::Result<()> {
    if json {
        return print_result(json, answer, String::new);
    }
    let mut out = TabWriter::new(io::stdout().lock());
    writeln!(out, "{heading}")?;
    items(&answer[key]).try_for_each(|item| writeln!(out, "{}", row(item)))?;
    Ok(out.flush()?)
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A value in which no control character acts on the terminal.
pub fn text(value: &Value) -> String {
    let escaped = |c: char| if c.is_control() { c.escape_debug().collect() } else { c.to_string() };
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.chars().map(escaped).collect(),
        other => other.to_string(),
    }
}

pub fn time(epoch_millis: &Value) -> String {
    let millis = epoch_millis.as_u64().unwrap_or(0).min(YEAR_10000 - 1);
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(millis)).to_string()
}

/// The start of a listed message's body.
pub fn preview(message: &Value) -> String {
    match message["body"].as_str() {
        Some(body) => text(&body.chars().take(SHOWN_CHARACTERS).collect::<String>().into()),
        None => format!("({} binary bytes)", message["body_bytes"]),
    }
}
