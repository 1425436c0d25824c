//! Accepts clients, and runs the broker's periodic work until it is told to stop.

use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use stowlog::Store;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};

use tokio::time::sleep;
use tracing::{Instrument, field};

use crate::http::Http;
use crate::routing::check_limit;
use crate::shared::Shared;
use crate::socket::{ACCEPT_PAUSE, Transport};
use crate::system::{self, Hangups};
use crate::{Config, Error, stomp};

/// How often the store's health is checked, and unused destinations are removed.
const SWEEP_PERIOD: Duration = Duration::from_secs(1);

/// A broker with its store open and its ports bound.
pub struct Server {
    shared: Arc<Shared>,
    listener: TcpListener,
    address: SocketAddr,
    ws_listener: Option<TcpListener>,
    http: Option<Http>,
    hangups: Option<Hangups>,
    /// Runs on the caller's thread, so that accepting and stopping never wait for a busy worker.
    front: Runtime,
    workers: Runtime,
}

impl Server {
    /// Opens the store and starts listening. A standby blocks here until the directory is free.
    pub fn open(config: Config) -> Result<Self, Error> {
        Self::start(|| Shared::open(Box::new(move || Ok(config.clone()))), false)
    }

    /// Serves a store that the program has opened, and goes on using. Stopping leaves it open.
    ///
    /// The keys of `config` that open a store have no effect. No destination is removed for being unused, and no
    /// advisory tells of expiries or dead letters. What the program sends to a topic goes to that topic's own
    /// subscribers only, and a wildcard subscription finds the program's new queues within a second.
    pub fn on_store(store: Store, config: Config) -> Result<Self, Error> {
        Self::start(|| Shared::on_store(store, Box::new(move || Ok(config.clone()))), false)
    }

    /// As [`Server::open`], with the settings that `load` gives. It is called again on SIGHUP, on a reload
    /// over HTTP, and when a standby takes over.
    pub fn open_with(load: impl Fn() -> Result<Config, Error> + Send + 'static) -> Result<Self, Error> {
        Self::start(|| Shared::open(Box::new(load)), true)
    }

    fn start(open: impl FnOnce() -> Result<Shared, Error>, handles_hangups: bool) -> Result<Self, Error> {
        let front = Builder::new_current_thread().enable_all().build().map_err(Error::System)?;
        // This comes first, so that SIGHUP kills neither a standby nor a broker that is recovering.
        let hangups = if handles_hangups { listen_for(&front, system::hangups)? } else { None };
        // A lone client may block one worker on its write, so there is always another.
        let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
        let workers = Builder::new_multi_thread().worker_threads(threads).enable_all().build();
        let workers = workers.map_err(Error::System)?;

        let shared = Arc::new(open()?);
        let settings = shared.settings();
        let listener = settings.ports.stomp.bind(&front)?;
        let address = listener.local_addr().map_err(Error::System)?;
        let ws_listener = settings.ports.ws.as_ref().map(|port| port.bind(&front)).transpose()?;
        if let Some(listener) = &ws_listener {
            let scheme = if settings.tls.is_some() { "wss" } else { "ws" };
            let url = format!("{scheme}://{}/", listener.local_addr().map_err(Error::System)?);
            tracing::info!(%url, "serving STOMP over WebSocket");
        }
        let http = settings.ports.http.as_ref();
        let http = http.map(|port| Http::start(&shared, &settings.config, |runtime| port.bind(runtime)));
        Ok(Self { http: http.transpose()?, shared, listener, address, ws_listener, hangups, front, workers })
    }

    /// Where STOMP clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where the console and the API are, unless they are off.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http.as_ref().map(|http| http.1)
    }

    /// Serves until SIGTERM or SIGINT, or until Ctrl-C on Windows.
    pub fn run(self) -> Result<(), Error> {
        let stop = listen_for(&self.front, system::stop_signal)?;
        self.run_until(stop)
    }

    /// Serves until `stop` resolves or the store fails. Then it finishes pending writes, sends
    /// their receipts and closes the store.
    pub fn run_until(mut self, stop: impl Future) -> Result<(), Error> {
        let (hangups, hub) = (self.hangups.take(), &self.shared.hub);
        let (tls, max_connections) = (self.shared.settings().tls.is_some(), self.shared.max_connections());
        tracing::info!(stomp = %self.address, tls, io = hub.store.io_path(), max_connections, "listening");
        self.workers.spawn(self.shared.router.clone().run(hub.clone()));
        self.workers.spawn(reload_on(hangups, self.shared.clone()));
        let health = self.front.block_on(async {
            tokio::select! {
                _ = stop => Ok(()),
                () = self.accept(Some(&self.listener), Transport::Stream) => Ok(()),
                () = self.accept(self.ws_listener.as_ref(), Transport::WebSocket) => Ok(()),
                error = self.monitor() => Err(error),
            }
        });
        drop((self.listener, self.ws_listener, self.http));
        self.front.block_on(self.shared.stop());
        hub.sweep();
        health.and(if hub.registry.is_guest { Ok(()) } else { hub.store.close() })?;
        tracing::info!("stopped");
        Ok(())
    }

    async fn monitor(&self) -> stowlog::Error {
        loop {
            sleep(SWEEP_PERIOD).await;
            if let Err(error) = self.shared.hub.store.health() {
                return error;
            }
            // It may go through every destination, which must not hold up accepting. A blocking task would
            // need a new thread, and Tokio panics if it cannot have one.
            let hub = self.shared.hub.clone();
            let _ = self.workers.spawn(async move { hub.sweep() }).await;
        }
    }

    async fn accept(&self, listener: Option<&TcpListener>, transport: Transport) {
        let Some(listener) = listener else { return pending().await };
        loop {
            let accepted = listener.accept().await;
            if let Err(error) = accepted.and_then(|(stream, peer)| self.hand_over(stream, peer, transport)) {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }

    fn hand_over(&self, stream: TcpStream, peer: SocketAddr, transport: Transport) -> io::Result<()> {
        let stream = stream.into_std()?;
        if let Err(error) =
            check_limit(self.shared.connections(), self.shared.max_connections(), "connections")
        {
            tracing::warn!(%peer, %error, "refused a connection");
            let _ = io::Write::write(&mut &stream, &stomp::rejection(error, transport));
            return Ok(());
        }
        let (shared, counted) = (self.shared.clone(), self.shared.admit());
        let serving = async move {
            if let Err(error) = stomp::accept(&shared, stream, peer, transport).await {
                tracing::warn!(%error, "refused a connection");
            }
            drop(counted);
        };
        self.workers.spawn(serving.instrument(tracing::warn_span!("client", %peer, user = field::Empty)));
        Ok(())
    }
}

fn listen_for<T>(runtime: &Runtime, signal: impl FnOnce() -> io::Result<T>) -> Result<T, Error> {
    let _context = runtime.enter();
    signal().map_err(Error::System)
}

async fn reload_on(hangups: Option<Hangups>, shared: Arc<Shared>) {
    let Some(mut hangups) = hangups else { return };
    while hangups.recv().await.is_some() {
        // The reload logs its own outcome. It runs on this worker, since a new thread may not be allowed.
        let _ = shared.reload();
    }
}
