//! `stowlog admin browse`, and how the other commands choose messages.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::remote::Client;

const PAGE_MESSAGES: usize = 1000;
const SHOWN_CHARACTERS: usize = 100;

#[derive(clap::Args, Serialize)]
#[group(skip)]
pub struct Source {
    /// /queue/NAME, or /topic/NAME with --subscriber
    #[arg(value_name = "DEST")]
    pub destination: String,
    /// One durable subscriber to the topic, as `stat` names it
    #[arg(long, value_name = "NAME")]
    pub subscriber: Option<String>,
}

#[derive(clap::Args, Serialize)]
#[group(skip)]
pub struct Selection {
    #[command(flatten)]
    #[serde(flatten)]
    source: Source,
    /// Only the messages that match, such as "region = 'eu'"
    #[arg(long, value_name = "SQL")]
    selector: Option<String>,
    /// Only this message; may be repeated
    #[arg(long = "id", value_name = "ID")]
    ids: Option<Vec<String>>,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// Only the messages that match, such as "region = 'eu'"
    #[arg(long, value_name = "SQL")]
    selector: Option<String>,
    /// Stop after this many
    #[arg(long, value_name = "N")]
    count: Option<usize>,
}

#[derive(Deserialize)]
struct Page {
    messages: Vec<Value>,
    next: Option<String>,
}

pub fn run(client: &Client, Args { source, selector, count }: Args, json: bool) -> anyhow::Result<()> {
    let (mut out, mut wanted) = (io::BufWriter::new(io::stdout().lock()), count.unwrap_or(usize::MAX));
    let mut next = Some("0".to_owned());
    while next.is_some() && wanted > 0 {
        let limit = wanted.min(PAGE_MESSAGES).to_string();
        let query = [
            ("destination", Some(&*source.destination)),
            ("subscriber", source.subscriber.as_deref()),
            ("selector", selector.as_deref()),
            ("from", next.as_deref()),
            ("limit", Some(&limit)),
        ];
        let page: Page = client.get("/api/messages", &query)?;
        for message in &page.messages {
            writeln!(out, "{}", if json { message.to_string() } else { summary(message) })?;
        }
        out.flush()?;
        (next, wanted) = (page.next, wanted.saturating_sub(page.messages.len()));
    }
    Ok(())
}

/// One line, in which no control character acts on the terminal.
fn summary(message: &Value) -> String {
    let text = |pointer| message.pointer(pointer).and_then(Value::as_str);
    let content = match (text("/body"), text("/damage")) {
        (Some(body), _) => body.chars().take(SHOWN_CHARACTERS).collect(),
        (None, Some(damage)) => damage.into(),
        (None, None) => format!("({} binary bytes)", message["body_bytes"]),
    };
    let origin = text("/dead_letter/origin").zip(text("/dead_letter/reason"));
    let origin = origin.map(|(origin, reason)| format!("  (from {origin}: {reason})")).unwrap_or_default();
    let line = format!("{}  {content}{origin}", text("/id").unwrap_or_default());
    line.chars().map(|c| if c.is_control() { c.escape_debug().collect() } else { c.to_string() }).collect()
}
