//! Listens for clients, and looks after the broker until it is told to stop.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::Instrument;

use crate::http::Http;
use crate::routing::{check_limit, cron};
use crate::shared::Shared;
use crate::socket::{ACCEPT_PAUSE, Socket};
use crate::{Config, Error, stomp};

/// How often a standby tries a port that is taken.
const STANDBY_PERIOD: Duration = Duration::from_millis(50);
/// How often the store's health is checked, and unused topics are removed.
const SWEEP_PERIOD: Duration = Duration::from_secs(1);
/// Connections leave the store this many file descriptors, or half if there are few.
const RESERVED_DESCRIPTORS: u64 = 1024;
const LISTEN_BACKLOG: u32 = 4096;

/// A broker with its store open and its port bound.
pub struct Server {
    shared: Arc<Shared>,
    listener: TcpListener,
    address: SocketAddr,
    http: Option<Http>,
    max_connections: usize,
    /// Runs on the caller's thread, so that accepting and stopping never wait for a busy worker.
    front: Runtime,
    workers: Runtime,
}

impl Server {
    /// Opens the store and starts listening. A standby blocks here until the directory is free.
    pub fn open(config: Config) -> Result<Self, Error> {
        let stomp = Port::check("--stomp", &config.stomp, &config)?;
        let http =
            (config.http != "off").then(|| Port::check("--http", &config.http, &config)).transpose()?;
        let descriptors = rlimit::increase_nofile_limit(u64::MAX).map_err(Error::System)?;
        let spare = descriptors - RESERVED_DESCRIPTORS.min(descriptors / 2);
        let max_connections = config.limits.connections.min(spare as usize);

        let front = Builder::new_current_thread().enable_all().build().map_err(Error::System)?;
        // A lone client may block one worker on its write, so there is always another.
        let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
        let workers = Builder::new_multi_thread().worker_threads(threads).enable_all().build();
        let workers = workers.map_err(Error::System)?;

        let shared = Arc::new(Shared::open(&config)?);
        let listener = stomp.bind(&front)?;
        let address = listener.local_addr().map_err(Error::System)?;
        let http =
            http.map(|port| Http::start(&shared, &config, |runtime| port.bind(runtime))).transpose()?;
        Ok(Self { shared, listener, address, http, max_connections, front, workers })
    }

    /// Where STOMP clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until SIGTERM or SIGINT.
    pub fn run(self) -> Result<(), Error> {
        let handle = |kind| self.front.block_on(async { signal(kind) }).map_err(Error::System);
        let (mut terminate, mut interrupt) =
            (handle(SignalKind::terminate())?, handle(SignalKind::interrupt())?);
        self.run_until(async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        })
    }

    /// Serves until `stop` resolves or the store fails. Then it finishes pending writes, sends
    /// their receipts and closes the store.
    pub fn run_until(self, stop: impl Future) -> Result<(), Error> {
        let (hub, tls) = (&self.shared.hub, self.shared.tls.is_some());
        let max_connections = self.max_connections;
        tracing::info!(stomp = %self.address, tls, io = hub.store.io_path(), max_connections, "listening");
        self.workers.spawn(cron::run(hub.clone(), self.shared.router.has_jobs.clone()));
        let health = self.front.block_on(async {
            tokio::select! {
                _ = stop => Ok(()),
                () = self.accept() => Ok(()),
                error = self.monitor() => Err(error),
            }
        });
        drop((self.listener, self.http));
        self.front.block_on(self.shared.stop());
        hub.sweep();
        health.and(hub.store.close())?;
        tracing::info!("stopped");
        Ok(())
    }

    async fn monitor(&self) -> stowlog::Error {
        loop {
            sleep(SWEEP_PERIOD).await;
            if let Err(error) = self.shared.hub.store.health() {
                return error;
            }
            self.shared.hub.sweep();
        }
    }

    async fn accept(&self) {
        loop {
            let accepted = self.listener.accept().await;
            if let Err(error) = accepted.and_then(|(stream, peer)| self.hand_over(stream, peer)) {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }

    fn hand_over(&self, stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
        let stream = stream.into_std()?;
        if let Err(error) = check_limit(self.shared.connections(), self.max_connections, "connections") {
            tracing::warn!(%peer, %error, "turning a connection away");
            let _ = io::Write::write(&mut &stream, &stomp::rejection(error));
            return Ok(());
        }
        let (shared, presence) = (self.shared.clone(), self.shared.admit());
        let serving = async move {
            if let Err(error) = serve(&shared, stream).await {
                tracing::warn!(%error, "cannot start a connection");
            }
            drop(presence);
        };
        self.workers.spawn(serving.instrument(tracing::warn_span!("client", %peer)));
        Ok(())
    }
}

async fn serve(shared: &Shared, stream: std::net::TcpStream) -> io::Result<()> {
    let deadline = Instant::now() + shared.hub.limits.login_time;
    let stream = TcpStream::from_std(stream)?;
    stream.set_nodelay(true)?;
    let socket: Box<dyn Socket> = match &shared.tls {
        None => Box::new(stream),
        Some(tls) => tokio::select! {
            secured = timeout_at(deadline, Box::pin(tls.accept(stream))) => Box::new(secured??),
            () = shared.stopping() => return Ok(()),
        },
    };
    stomp::serve(shared, socket, deadline).await;
    Ok(())
}

/// An address that the settings allow the broker to listen on.
struct Port<'a> {
    option: &'static str,
    text: &'a str,
    address: SocketAddr,
    standby: bool,
}

impl<'a> Port<'a> {
    fn check(option: &'static str, text: &'a str, config: &Config) -> Result<Self, Error> {
        let address = resolve(text).map_err(|cause| Error::Listen { option, address: text.into(), cause })?;
        if !address.ip().to_canonical().is_loopback() && config.users.is_empty() && !config.allow_anonymous {
            return Err(Error::Unguarded(address));
        }
        Ok(Self { option, text, address, standby: config.standby })
    }

    fn bind(&self, runtime: &Runtime) -> Result<TcpListener, Error> {
        let _context = runtime.enter();
        let is_taken = |error: &io::Error| self.standby && error.kind() == io::ErrorKind::AddrInUse;
        let mut bound = listen(self.address);
        // A dying primary can release the directory a moment before its port.
        if bound.as_ref().is_err_and(is_taken) {
            tracing::info!(address = self.text, "standing by until the port is free");
        }
        while bound.as_ref().is_err_and(is_taken) {
            std::thread::sleep(STANDBY_PERIOD);
            bound = listen(self.address);
        }
        bound.map_err(|cause| Error::Listen { option: self.option, address: self.text.into(), cause })
    }
}

fn resolve(address: &str) -> io::Result<SocketAddr> {
    // IPv4 comes first, since that is where most clients look for `localhost`.
    address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::AddrNotAvailable.into())
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)
}
