//! What the commands that work on a store's directory share.

use std::io::{self, Write};
use std::ops::Bound;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, anyhow};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use stowlog::{Destination, Error, Options, Store};

#[derive(clap::Args)]
#[group(skip)]
pub struct Directory {
    /// The store's directory
    #[arg(value_name = "DIR")]
    pub path: PathBuf,
}

impl Directory {
    /// Opens the store without changing a byte of it.
    pub fn read(&self) -> anyhow::Result<Store> {
        Options::new().read_only(true).open(&self.path).map_err(explain)
    }

    /// Opens the store, which must exist, for writing.
    pub fn write(&self) -> anyhow::Result<Store> {
        Options::new().create(false).open(&self.path).map_err(explain)
    }
}

/// Says what to do about a locked directory, and lets a closed pipe be seen for what it is.
pub fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::Locked(path) => anyhow!(
            "{} is in use by another process. If that is a broker, stop it, or use `stowlog stat --http ADDR` \
            or `stowlog admin`",
            path.display()
        ),
        Error::Io(cause) if cause.kind() == io::ErrorKind::BrokenPipe => io::Error::from(cause.kind()).into(),
        error => error.into(),
    }
}

/// A destination as it is named on the command line.
#[derive(Clone)]
pub struct Name {
    pub name: String,
    pub topic: bool,
}

impl std::str::FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.strip_prefix("/queue/").or(text.strip_prefix("/topic/"));
        let name = name.ok_or("a destination is /queue/NAME or /topic/NAME")?.into();
        Ok(Self { name, topic: text.starts_with("/topic/") })
    }
}

impl Name {
    pub fn find(&self, store: &Store) -> anyhow::Result<Destination> {
        let found = match self.topic {
            true => store.find_topic(&self.name).map(|topic| (*topic).clone()),
            false => store.find_queue(&self.name).map(|queue| (*queue).clone()),
        };
        found.with_context(|| format!("there is no {}", label(&self.name, self.topic)))
    }
}

/// A destination for a terminal, on which control characters must not act.
pub fn label(name: &str, topic: bool) -> String {
    format!("/{}/{}", if topic { "topic" } else { "queue" }, name.escape_debug())
}

/// Chooses messages by their timestamps.
#[derive(clap::Args)]
#[group(skip)]
pub struct Period {
    /// Only messages sent from this time on: 2027-01-02T09:00:00Z, or 3h for three hours ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub since: Option<SystemTime>,
    /// Only messages sent before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub until: Option<SystemTime>,
}

impl Period {
    pub fn bounds(&self) -> anyhow::Result<(Bound<SystemTime>, Bound<SystemTime>)> {
        let is_empty = self.since.zip(self.until).is_some_and(|(since, until)| since >= until);
        anyhow::ensure!(!is_empty, "--since must be before --until");
        Ok((
            self.since.map_or(Bound::Unbounded, Bound::Included),
            self.until.map_or(Bound::Unbounded, Bound::Excluded),
        ))
    }
}

fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    let ago = || SystemTime::now().checked_sub(humantime::parse_duration(text).ok()?);
    let time = humantime::parse_rfc3339(text).ok().or_else(ago);
    time.ok_or("a time is in UTC, as 2027-01-02T09:00:00Z, or an age, as 90m")
}

/// Progress in bytes, on stderr if that is a terminal.
pub fn byte_progress(total_bytes: Option<u64>) -> anyhow::Result<ProgressBar> {
    let (bar, template) = match total_bytes {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {bytes} of {total_bytes}, {eta} left"),
        None => (ProgressBar::new_spinner(), "{spinner} {bytes}, {bytes_per_sec}"),
    };
    Ok(bar.with_style(ProgressStyle::with_template(template)?).with_finish(ProgressFinish::AndClear))
}

/// Prints a command's result on stdout, as one line of JSON or else as `text`.
pub fn print_result(json: bool, value: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
    let line = if json { serde_json::to_string(value)? } else { text() };
    Ok(writeln!(io::stdout(), "{line}")?)
}
