//! What `send`, `receive` and `work` share: where the messages are, and how progress is shown.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use stowlog_broker::Error;
use stowlog_broker::client::{Client, ClientError, Login};

/// Marks a message that was not followed by a line feed, so that `receive` adds none.
pub const UNENDED_HEADER: &str = "stowlog.unended";

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("endpoint").required(true).args(["broker", "data"]))]
pub struct Endpoint {
    /// A running broker's STOMP address, such as 127.0.0.1:61613
    #[arg(long, value_name = "ADDR", value_parser = host_and_port)]
    broker: Option<String>,
    /// A store's directory that no broker is using
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Log in as this user, with the password in $STOWLOG_PASSWORD
    #[arg(long, value_name = "NAME", conflicts_with = "data")]
    user: Option<String>,
    /// Use TLS, and trust the certificates in this PEM file
    #[arg(long, value_name = "FILE", conflicts_with = "data")]
    tls_ca: Option<PathBuf>,
}

impl Endpoint {
    pub fn connect(&self) -> anyhow::Result<Client> {
        if let Some(directory) = &self.data {
            return Client::open(directory).map_err(|error| match error {
                ClientError::Local(Error::Store(stowlog::Error::Locked(path))) => anyhow!(
                    "{} is in use by another process. If that is a broker, use `--broker ADDR`",
                    path.display()
                ),
                error => error.into(),
            });
        }
        let (address, login) = self.broker()?.unwrap_or_default();
        Client::connect(address, &login).with_context(|| address.to_owned())
    }

    /// The broker's address and the login, unless the endpoint is a directory.
    pub fn broker(&self) -> anyhow::Result<Option<(&str, Login)>> {
        let login = login(self.user.as_deref(), self.tls_ca.clone())?;
        Ok(self.broker.as_deref().map(|address| (address, login)))
    }
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    has_port.then(|| text.into()).ok_or("expected HOST:PORT, such as 127.0.0.1:61613")
}

/// The login that `--user` and `--tls-ca` ask for.
pub fn login(user: Option<&str>, trusted: Option<PathBuf>) -> anyhow::Result<Login> {
    let password = || std::env::var("STOWLOG_PASSWORD").context("--user needs $STOWLOG_PASSWORD");
    let credentials = user.map(|user| password().map(|password| (user.into(), password))).transpose()?;
    Ok(Login { credentials, trusted, ..Login::default() })
}

/// A count of messages on stderr, if that is a terminal and the data is not on one too.
pub fn message_counter(data_is_on_terminal: bool) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("{spinner} {human_pos} messages, {per_sec}")?;
    let counter = if data_is_on_terminal { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
    Ok(counter.with_style(style).with_finish(ProgressFinish::AndClear))
}
