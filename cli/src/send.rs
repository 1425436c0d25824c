//! `stowlog send`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use indicatif::ProgressBar;
use stowlog_broker::client::Client;

use crate::endpoint::{Endpoint, UNENDED_HEADER, message_counter};

/// Unconfirmed messages. Their receipts must fit the socket's buffers while this side is writing.
const WINDOW: u64 = 4096;
const BATCH_BYTES: usize = 256 << 10;
const MAX_BODY_BYTES: u64 = stowlog::MAX_MESSAGE_BYTES as u64;

/// Send each line of stdin, or one whole file, as a message
#[derive(clap::Args)]
#[command(after_help = "It succeeds only once every message is confirmed.\n\n\
    Example:\n  stowlog send /queue/orders --broker 127.0.0.1:61613 < orders.jsonl")]
pub struct Args {
    /// /queue/NAME or /topic/NAME
    #[arg(value_name = "DEST")]
    destination: String,
    #[command(flatten)]
    endpoint: Endpoint,
    /// Send this file as one message, instead of reading stdin
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Add a STOMP header, such as priority:9, to each message
    #[arg(long = "header", short = 'H', value_name = "NAME:VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
}

pub fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("expected NAME:VALUE")?;
    Ok((name.into(), value.strip_prefix(' ').unwrap_or(value).into()))
}

pub fn run(args: Args, json: bool) -> anyhow::Result<()> {
    let open = |path: &PathBuf| File::open(path).with_context(|| path.display().to_string());
    let file = args.file.as_ref().map(open).transpose()?;
    let mut headers = vec![("destination", args.destination.as_str()), ("receipt", "sent")];
    headers.extend(args.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    // Other brokers need to be told. The first of a repeated header counts, so the user's comes before.
    headers.extend([("persistent", "true"), (UNENDED_HEADER, "true")]);
    let counter = message_counter(file.is_none() && io::stdin().is_terminal())?;
    let mut sender = Sender { client: args.endpoint.connect()?, headers, sent: 0, confirmed: 0, counter };

    let outcome = match file {
        Some(file) => sender.send_whole(file),
        None => sender.send_lines(io::stdin().lock()),
    };
    let outcome = outcome.and_then(|()| sender.confirm_all_but(0));
    outcome.with_context(|| format!("stopped after {} confirmed messages", sender.confirmed))?;
    sender.client.disconnect()?;
    if json {
        writeln!(io::stdout(), "{}", serde_json::json!({ "sent": sender.confirmed }))?;
    }
    Ok(())
}

struct Sender<'a> {
    client: Client,
    /// The last is for a message that no line feed follows.
    headers: Vec<(&'a str, &'a str)>,
    sent: u64,
    confirmed: u64,
    counter: ProgressBar,
}

impl Sender<'_> {
    fn send_whole(&mut self, file: File) -> anyhow::Result<()> {
        let mut body = Vec::new();
        file.take(MAX_BODY_BYTES + 1).read_to_end(&mut body)?;
        self.send(&body, false)
    }

    fn send_lines(&mut self, input: impl Read) -> anyhow::Result<()> {
        let (mut input, mut line) = (BufReader::with_capacity(BATCH_BYTES, input), Vec::new());
        while (&mut input).take(MAX_BODY_BYTES + 1).read_until(b'\n', &mut line)? > 0 {
            let is_ended = line.pop_if(|last| *last == b'\n').is_some();
            self.send(&line, is_ended)?;
            line.clear();
            // The next line may be long in coming, so what has been read goes now. A failure to
            // write is explained by the broker's reply.
            if !input.buffer().contains(&b'\n') && self.client.flush().is_err() {
                self.confirm_all_but(0)?;
            }
        }
        Ok(())
    }

    fn send(&mut self, body: &[u8], is_ended: bool) -> anyhow::Result<()> {
        ensure!(body.len() as u64 <= MAX_BODY_BYTES, "message {} is longer than 256 MiB", self.sent + 1);
        self.client.write("SEND", &self.headers[..self.headers.len() - usize::from(is_ended)], body);
        self.sent += 1;
        if self.sent - self.confirmed >= WINDOW {
            self.confirm_all_but(WINDOW * 3 / 4)?;
        }
        Ok(())
    }

    fn confirm_all_but(&mut self, unconfirmed: u64) -> anyhow::Result<()> {
        while self.sent - self.confirmed > unconfirmed {
            self.confirmed += u64::from(self.client.read(|frame| frame.command == "RECEIPT")?);
        }
        self.counter.set_position(self.confirmed);
        Ok(())
    }
}
