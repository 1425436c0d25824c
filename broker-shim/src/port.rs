//! The addresses that a broker listens on, and how many connections each may have.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Runtime;

use crate::config::Config;
use crate::error::Error;

/// How often a standby tries a port that is taken.
const STANDBY_PERIOD: Duration = Duration::from_millis(50);
const LISTEN_BACKLOG: u32 = 4096;
/// Connections leave the store this many file descriptors, or half if there are few.
const STORE_DESCRIPTORS: usize = 1024;
/// HTTP gets this many of the rest, or a quarter if there are few.
const HTTP_DESCRIPTORS: usize = 128;

#[derive(Clone)]
pub(crate) struct Ports {
    pub stomp: Port,
    pub ws: Option<Port>,
    pub http: Option<Port>,
    /// The most STOMP connections, over TCP and WebSocket together, that there are file descriptors for.
    pub max_stomp_connections: usize,
    pub max_http_connections: usize,
}

impl Ports {
    /// It also raises the process's limit on open files as far as it may.
    pub fn resolve(config: &Config) -> Result<Self, Error> {
        let port = |option, text: &str| Port::resolve(option, text, config.standby);
        let optional = |option, text| (text != "off").then(|| port(option, text)).transpose();
        let stomp = port("--stomp", &config.stomp)?;
        let (ws, http) = (optional("--ws", &*config.ws)?, optional("--http", &*config.http)?);
        let descriptors = rlimit::increase_nofile_limit(u64::MAX).map_err(Error::System)? as usize;
        let sockets = descriptors - STORE_DESCRIPTORS.min(descriptors / 2);
        let max_http_connections = if http.is_some() { HTTP_DESCRIPTORS.min(sockets / 4) } else { 0 };
        Ok(Self {
            stomp,
            ws,
            http,
            max_stomp_connections: sockets - max_http_connections,
            max_http_connections,
        })
    }

    pub fn check_loopback(&self) -> Result<(), Error> {
        let mut addresses =
            [&self.stomp].into_iter().chain(&self.ws).chain(&self.http).map(|port| port.address);
        let open = addresses.find(|address| !address.ip().to_canonical().is_loopback());
        open.map_or(Ok(()), |address| Err(Error::Unguarded(address)))
    }
}

#[derive(Clone)]
pub(crate) struct Port {
    option: &'static str,
    text: String,
    address: SocketAddr,
    standby: bool,
}

impl Port {
    fn resolve(option: &'static str, text: &str, standby: bool) -> Result<Self, Error> {
        // IPv4 comes first, since that is where most clients look for `localhost`.
        let first = text.to_socket_addrs().map(|all| all.min_by_key(SocketAddr::is_ipv6));
        let address = first.and_then(|first| first.ok_or(io::ErrorKind::AddrNotAvailable.into()));
        let address = address.map_err(|cause| Error::Listen { option, address: text.into(), cause })?;
        Ok(Self { option, text: text.into(), address, standby })
    }

    pub fn bind(&self, runtime: &Runtime) -> Result<TcpListener, Error> {
        let _context = runtime.enter();
        let is_taken = |error: &io::Error| self.standby && error.kind() == io::ErrorKind::AddrInUse;
        let mut bound = self.listen();
        // A dying primary can release the directory a moment before its port.
        if bound.as_ref().is_err_and(is_taken) {
            tracing::info!(address = self.text, "standing by until the port is free");
        }
        while bound.as_ref().is_err_and(is_taken) {
            std::thread::sleep(STANDBY_PERIOD);
            bound = self.listen();
        }
        bound.map_err(|cause| Error::Listen { option: self.option, address: self.text.clone(), cause })
    }

    fn listen(&self) -> io::Result<TcpListener> {
        let socket = if self.address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // On Windows the same option would let two brokers share the port.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.set_keepalive(true)?;
        socket.bind(self.address)?;
        socket.listen(LISTEN_BACKLOG)
    }
}
