//! Accepts connections, and bounds their number and how long each may stall.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tracing::Instrument;

use crate::shared::Shared;
use crate::socket::ACCEPT_PAUSE;

const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a handshake, a request's head, its body, or any progress in reading the response.
pub const IO_TIMEOUT: Duration = Duration::from_secs(10);

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

pub async fn serve(listener: TcpListener, shared: Arc<Shared>, router: Router) {
    let limit = shared.settings().ports.max_http_connections;
    let permits = Arc::new(Semaphore::new(limit));
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let Ok(permit) = permits.clone().try_acquire_owned() else {
            tracing::warn!(%peer, limit, "turning an HTTP connection away");
            continue;
        };
        let (tls, router) = (shared.settings().tls.clone(), router.clone());
        let serving = async move {
            if let Err(error) = secure(stream, tls, router).await {
                tracing::debug!(%error, "an HTTP connection ended");
            }
            drop(permit);
        };
        tokio::spawn(serving.instrument(tracing::warn_span!("http", %peer)));
    }
}

async fn secure(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router) -> Outcome {
    stream.set_nodelay(true)?;
    match tls {
        None => answer(stream, router).await,
        Some(tls) => answer(timeout(IO_TIMEOUT, tls.accept(stream)).await??, router).await,
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Send + 'static, router: Router) -> Outcome {
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(IO_TIMEOUT));
    let mut settings = http1::Builder::new();
    settings.timer(TokioTimer::new()).header_read_timeout(IO_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    Ok(settings.serve_connection(TokioIo::new(Box::pin(stream)), TowerToHyperService::new(router)).await?)
}
