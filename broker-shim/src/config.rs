//! The broker's settings, and the TOML file that holds them.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use stowlog::{Durability, IoMode, Options};

use crate::policy::DestinationPolicy;
use crate::size::{deserialize_optional_size, deserialize_size};
use crate::{Error, Origin, TlsFiles, User};

/// Everything that a broker can be told. `stowlog.example.toml` explains each key.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The store's directory.
    pub data: PathBuf,
    /// Where to listen for STOMP, as `HOST:PORT`.
    pub stomp: String,
    /// Where to listen for STOMP over WebSocket, as `HOST:PORT`, or `off`.
    pub ws: String,
    /// The web sites whose pages may connect over WebSocket.
    pub ws_origins: Vec<Origin>,
    /// Where to listen for HTTP, as `HOST:PORT`, or `off`.
    pub http: String,
    /// The names that HTTP clients may know the broker by, besides `localhost` and the one in `http`.
    pub http_hosts: Vec<String>,
    /// The directory that backups started over HTTP go into. Without it, none can be started.
    pub backups: Option<PathBuf>,
    /// The store's memory budget, in bytes.
    #[serde(deserialize_with = "deserialize_size")]
    pub memory: u64,
    /// The most disk that the store may use, in bytes.
    #[serde(deserialize_with = "deserialize_optional_size")]
    pub max_disk: Option<u64>,
    /// How the store reaches the disk.
    #[serde(deserialize_with = "parsed")]
    pub io: IoMode,
    /// What a receipt promises.
    #[serde(deserialize_with = "durability")]
    pub durability: Durability,
    /// Wait for another broker to release the directory, instead of failing.
    pub standby: bool,
    /// Start without users on an address other than loopback.
    pub allow_anonymous: bool,
    /// How long an empty queue must go unused before it is removed. `None` keeps it.
    #[serde(deserialize_with = "period_or_never")]
    pub remove_unused_after: Option<Duration>,
    /// Serve TLS instead of plain TCP.
    pub tls: Option<TlsFiles>,
    /// What one client, or all together, may use.
    pub limits: Limits,
    /// Rules for the destinations that match a pattern. Later ones override earlier ones.
    #[serde(rename = "destination")]
    pub destinations: Vec<DestinationPolicy>,
    /// Who may log in. With none, anyone may.
    #[serde(rename = "user")]
    pub users: Vec<User>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data: "stowlog-data".into(),
            stomp: "127.0.0.1:61613".into(),
            ws: "off".into(),
            ws_origins: Vec::new(),
            http: "127.0.0.1:8161".into(),
            http_hosts: Vec::new(),
            backups: None,
            memory: 128 << 20,
            max_disk: None,
            io: IoMode::Auto,
            durability: Durability::Sync,
            standby: false,
            allow_anonymous: false,
            remove_unused_after: Some(Duration::from_secs(30)),
            tls: None,
            limits: Limits::default(),
            destinations: Vec::new(),
            users: Vec::new(),
        }
    }
}

impl Config {
    /// Reads a TOML file. Relative paths in it start from the file's own directory.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let failed = |reason: &dyn Display| Error::File { path: path.into(), reason: reason.to_string() };
        let text = std::fs::read_to_string(path).map_err(|error| failed(&error))?;
        let mut config: Self = toml::from_str(&text).map_err(|error| failed(&error))?;
        let home = path.parent().unwrap_or(Path::new(""));
        let tls_files = config.tls.iter_mut().flat_map(|tls| [&mut tls.certificate, &mut tls.key]);
        for file in tls_files.chain([&mut config.data]).chain(&mut config.backups) {
            *file = home.join(&file);
        }
        Ok(config)
    }

    pub(crate) fn store_options(&self) -> Options {
        let options = Options::new().memory(self.memory).io(self.io).durability(self.durability);
        self.max_disk.into_iter().fold(options, Options::max_disk)
    }

    pub(crate) fn opens_the_store_like(&self, other: &Self) -> bool {
        let options = |config: &Self| (config.memory, config.max_disk, config.io, config.durability);
        self.data == other.data && options(self) == options(other)
    }
}

/// What one client, or all together, may use. A client that passes a limit is refused.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Bytes in one frame, with its body.
    #[serde(deserialize_with = "deserialize_size")]
    pub frame: u64,
    /// Bytes in one frame's command and headers.
    #[serde(deserialize_with = "deserialize_size")]
    pub headers: u64,
    /// Bytes of socket buffers that all connections share, beyond a small allowance for each.
    #[serde(deserialize_with = "deserialize_size")]
    pub socket_memory: u64,
    /// Open connections.
    pub connections: usize,
    /// Queues and topics.
    pub destinations: usize,
    /// Subscriptions on one connection. Temporary destinations have the same limit.
    pub subscriptions: usize,
    /// Open transactions on one connection.
    pub transactions: usize,
    /// Unacknowledged messages on one connection. At this limit, deliveries wait.
    pub unacknowledged: usize,
    /// The time from connecting to being logged in.
    #[serde(with = "humantime_serde")]
    pub login_time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            frame: 100 << 20,
            headers: 64 << 10,
            socket_memory: 128 << 20,
            connections: 10_000,
            destinations: 100_000,
            subscriptions: 2_000,
            transactions: 64,
            unacknowledged: 250_000,
            login_time: Duration::from_secs(10),
        }
    }
}

fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(input: D) -> Result<T, D::Error> {
    String::deserialize(input)?.parse().map_err(de::Error::custom)
}

fn period_or_never<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    let period = Some(String::deserialize(input)?).filter(|text| text != "never");
    let period = period.map(|text| humantime_serde::re::humantime::parse_duration(&text)).transpose();
    period.map_err(|_| de::Error::custom(r#"expected "never" or a period like "30s""#))
}

fn durability<'de, D: Deserializer<'de>>(input: D) -> Result<Durability, D::Error> {
    match String::deserialize(input)?.as_str() {
        "sync" => Ok(Durability::Sync),
        "concurrent-dispatch" => Ok(Durability::ConcurrentDispatch),
        period => {
            (humantime_serde::re::humantime::parse_duration(period).map(Durability::Periodic)).map_err(|_| {
                de::Error::custom(r#"expected "sync", "concurrent-dispatch" or a period like "100ms""#)
            })
        }
    }
}
