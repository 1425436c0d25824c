//! A running broker's HTTP interface.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde_json::Value;
use stowlog::StoreReport;
use ureq::http::Response;
use ureq::tls::{PemItem, TlsConfig, parse_pem};
use ureq::{Agent, Body, RequestBuilder};

const DEFAULT_ADDRESS: &str = "127.0.0.1:8161";
const CONNECT_TIME: Duration = Duration::from_secs(10);
/// For an answer that changes nothing. A change takes as long as it takes.
const ANSWER_TIME: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[group(id = "remote")]
#[command(next_help_heading = "Reaching the broker")]
pub struct Remote {
    /// A running broker's HTTP address, such as 127.0.0.1:8161
    #[arg(long, global = true, value_name = "ADDR")]
    http: Option<String>,
    /// Log in as this user, with the password in $STOWLOG_PASSWORD
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// Use TLS, and trust the certificates in this PEM file
    #[arg(long, global = true, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

impl Remote {
    pub fn client(&self) -> anyhow::Result<Client> {
        let given = self.http.as_deref().unwrap_or(DEFAULT_ADDRESS).trim_end_matches('/');
        let scheme = if self.tls_ca.is_some() { "https" } else { "http" };
        let (asked, address) = given.split_once("://").unwrap_or((scheme, given));
        anyhow::ensure!(
            asked == scheme,
            "an https:// address needs --tls-ca, and an http:// one cannot use it"
        );
        // The password goes to this address alone: to no proxy, and to nowhere that it redirects to.
        let mut config = Agent::config_builder().proxy(None).max_redirects(0);
        if let Some(path) = &self.tls_ca {
            config = config.tls_config(trusting(path).with_context(|| path.display().to_string())?);
        }
        let login = |user| -> anyhow::Result<_> {
            let password = std::env::var("STOWLOG_PASSWORD").context("--user needs $STOWLOG_PASSWORD")?;
            Ok(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
        };
        Ok(Client {
            agent: config.http_status_as_error(false).timeout_connect(Some(CONNECT_TIME)).build().into(),
            base: format!("{scheme}://{address}"),
            authorization: self.user.as_ref().map(login).transpose()?,
        })
    }
}

#[expect(deprecated, reason = "the broker uses ring too, since it builds quickly and anywhere")]
fn trusting(path: &Path) -> anyhow::Result<TlsConfig> {
    let mut roots = Vec::new();
    for item in parse_pem(&std::fs::read(path)?) {
        if let PemItem::Certificate(certificate) = item? {
            roots.push(certificate);
        }
    }
    anyhow::ensure!(!roots.is_empty(), "it holds no PEM certificate");
    let provider = rustls::crypto::ring::default_provider().into();
    Ok(TlsConfig::builder().root_certs(roots.into()).unversioned_rustls_crypto_provider(provider).build())
}

pub struct Client {
    agent: Agent,
    base: String,
    authorization: Option<String>,
}

/// The parameters of a URL. Those without a value are left out.
pub type Query<'a> = &'a [(&'a str, Option<&'a str>)];

impl Client {
    pub fn open(&self, path: &str, query: Query) -> anyhow::Result<Body> {
        let pairs = query.iter().filter_map(|&(name, value)| Some((name, value?)));
        let request = self.log_in(self.agent.get(format!("{}{path}", self.base))).query_pairs(pairs);
        self.check(request.config().timeout_recv_response(Some(ANSWER_TIME)).build().call())
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str, query: Query) -> anyhow::Result<T> {
        parse(self.open(path, query)?)
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, request: Value) -> anyhow::Result<T> {
        let post = self.log_in(self.agent.post(format!("{}{path}", self.base)));
        parse(self.check(post.content_type("application/json").send(request.to_string()))?)
    }

    pub fn report(&self, pattern: Option<&str>) -> anyhow::Result<StoreReport> {
        #[derive(serde::Deserialize)]
        struct Answer {
            #[serde(flatten)]
            report: StoreReport,
            #[serde(default)]
            hidden: Value,
        }
        let Answer { report, hidden } = self.get("/api/report", &[("match", pattern)])?;
        if hidden["destinations"].as_u64() > Some(0) {
            let (destinations, messages) = (&hidden["destinations"], &hidden["messages"]);
            eprintln!(
                "stowlog: your rights hide {destinations} of the destinations, and {messages} of the messages"
            );
        }
        Ok(report)
    }

    fn log_in<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        self.authorization.iter().fold(request, |request, value| request.header("authorization", value))
    }

    fn check(&self, outcome: Result<Response<Body>, ureq::Error>) -> anyhow::Result<Body> {
        let response = outcome.with_context(|| format!("no answer from a broker at {}", self.base))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let problem = parse::<Value>(response.into_body()).unwrap_or_default();
        Err(problem["error"]
            .as_str()
            .map_or_else(|| anyhow!("{} answered {status}", self.base), |why| anyhow!("{why}")))
    }
}

fn parse<T: DeserializeOwned>(body: Body) -> anyhow::Result<T> {
    serde_json::from_reader(std::io::BufReader::new(body.into_reader()))
        .context("cannot read the broker's answer")
}
