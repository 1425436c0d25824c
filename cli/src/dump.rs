//! `stowlog dump`.

use std::io::{self, BufWriter, Write};
use std::ops::RangeBounds;

use anyhow::{Context, ensure};
use stowlog::{Address, Cursor, Error, Message, MessageId, Store};

use crate::directory::{Directory, Name, Period, label};

/// Without `--json`, a body is cut to this length.
const SHOWN_BODY_BYTES: usize = 200;

/// Print a destination's messages, or the journal's records, without consuming them
#[derive(clap::Args)]
#[command(
    after_help = "It changes nothing, and works on a crashed store. With --json, bodies are whole, and \
    messages are lines that `import` takes.\n\n\
    Examples:\n  stowlog dump stowlog-data /queue/orders --header region=eu --since 2h\n  \
    stowlog dump stowlog-data --kind purge"
)]
pub struct Args {
    #[command(flatten)]
    directory: Directory,
    /// /queue/NAME or /topic/NAME. Without it, records are printed
    #[arg(value_name = "DEST", required_if_eq("delayed", "true"))]
    destination: Option<Name>,
    /// The subscription whose backlog to print, if the topic has several
    #[arg(long, value_name = "NAME", requires = "destination")]
    subscription: Option<String>,
    /// Print the delayed messages instead
    #[arg(long, conflicts_with = "subscription")]
    delayed: bool,
    #[command(flatten)]
    period: Period,
    /// Only messages with this header. It may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_header, requires = "destination")]
    header: Vec<(String, String)>,
    /// Only messages whose body has this text
    #[arg(long, value_name = "TEXT", requires = "destination")]
    contains: Option<String>,
    /// Print the records that concern DEST, instead of its messages
    #[arg(long, conflicts_with_all = MESSAGE_FILTERS)]
    records: bool,
    /// Only records of this kind, such as append, ack or purge
    #[arg(long, conflicts_with_all = MESSAGE_FILTERS)]
    kind: Option<String>,
    /// Stop after this many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

const MESSAGE_FILTERS: [&str; 6] = ["subscription", "delayed", "since", "until", "header", "contains"];

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("it needs an equals sign")
}

/// Ends a dump early, without being a failure.
#[derive(Debug, thiserror::Error)]
#[error("enough has been printed")]
struct Enough;

struct Printer<W> {
    out: W,
    json: bool,
    left: u64,
    damaged: u64,
}

impl<W: Write> Printer<W> {
    fn line(&mut self, line: &str) -> anyhow::Result<()> {
        writeln!(self.out, "{line}")?;
        self.left -= 1;
        if self.left == 0 { Err(Enough.into()) } else { Ok(()) }
    }
}

pub fn run(args: Args, json: bool) -> anyhow::Result<()> {
    let (store, out) = (args.directory.read()?, BufWriter::new(io::stdout().lock()));
    let mut printer = Printer { out, json, left: args.count.unwrap_or(u64::MAX), damaged: 0 };
    let outcome = match args.destination.as_ref().filter(|_| !args.records && args.kind.is_none()) {
        Some(name) => messages(&store, name, &args, &mut printer),
        None => records(&store, &args, &mut printer),
    };
    printer.out.flush()?;
    outcome.or_else(|error| error.downcast::<Enough>().map(drop))?;
    ensure!(printer.damaged == 0, "damage was met in {} places", printer.damaged);
    Ok(())
}

fn records(store: &Store, args: &Args, printer: &mut Printer<impl Write>) -> anyhow::Result<()> {
    ensure!(args.period.since.or(args.period.until).is_none(), "--since and --until need a destination");
    let wanted = args.destination.as_ref().map(|name| name.find(store)).transpose()?;
    store.records(|record| {
        printer.damaged += u64::from(record.damaged);
        if wanted.as_deref().is_some_and(|wanted| record.destination.as_ref() != Some(wanted))
            || args.kind.as_ref().is_some_and(|kind| !kind.eq_ignore_ascii_case(&record.kind))
        {
            return Ok(());
        }
        if printer.json {
            return printer.line(&serde_json::to_string(&record)?);
        }
        let destination =
            record.destination.map_or("-".into(), |found| label(found.name(), found.is_topic()));
        let (place, damaged) =
            (format!("{}:{}", record.file, record.offset), if record.damaged { " DAMAGED" } else { "" });
        printer.line(&format!(
            "{place} {}B{damaged} {} {destination} {}",
            record.bytes, record.kind, record.detail
        ))
    })
}

fn cursor(store: &Store, name: &Name, subscription: Option<&str>) -> anyhow::Result<Cursor> {
    if !name.topic {
        ensure!(subscription.is_none(), "a queue has no subscriptions");
        return Ok(store.queue(&name.name)?.cursor().clone());
    }
    let all = store.topic(&name.name)?.subscriptions();
    let found = all.iter().find(|cursor| subscription.map_or(all.len() == 1, |name| name == cursor.name()));
    found.cloned().with_context(|| {
        let names: Vec<_> = all.iter().map(Cursor::name).collect();
        format!("choose among the topic's subscriptions with --subscription: {names:?}")
    })
}

fn messages(
    store: &Store,
    name: &Name,
    args: &Args,
    printer: &mut Printer<impl Write>,
) -> anyhow::Result<()> {
    let (destination, sent) = (name.find(store)?, args.period.bounds()?);
    let finder = memchr::memmem::Finder::new(args.contains.as_deref().unwrap_or_default());
    let mut print = |read: stowlog::Result<(MessageId, Message)>| {
        if let Err(Error::Damaged(_)) = read {
            printer.damaged += 1;
            return Ok(());
        }
        let (id, message) = read?;
        let has = |(name, value): &(String, String)| message.headers().any(|found| found == (name, value));
        match sent.contains(&message.timestamp())
            && args.header.iter().all(has)
            && finder.find(message.body()).is_some()
        {
            true => printer.line(&describe(&destination, id, &message, printer.json)),
            false => Ok(()),
        }
    };
    if args.delayed {
        return destination.delayed().try_for_each(|read| {
            print(read.map(|found| {
                (found.id, found.message.with_delivery_at(found.due).with_repeat(found.period, found.repeats))
            }))
        });
    }
    let mut browser = cursor(store, name, args.subscription.as_deref())?.browse();
    browser.try_for_each(|read| print(read.map(|stored| (stored.id(), stored.into()))))
}

fn describe(address: &Address, id: MessageId, message: &Message, json: bool) -> String {
    if json {
        return message.to_json(address, id);
    }
    let (sent, body) = (humantime::format_rfc3339_millis(message.timestamp()), message.body());
    let headers: String =
        message.headers().map(|(name, value)| format!(" {}={value:?}", name.escape_debug())).collect();
    let shown = String::from_utf8_lossy(&body[..body.len().min(SHOWN_BODY_BYTES)]);
    let rest =
        if body.len() > SHOWN_BODY_BYTES { format!("... ({} bytes)", body.len()) } else { String::new() };
    format!("{id} {sent} priority={}{headers} {shown:?}{rest}", message.priority())
}
