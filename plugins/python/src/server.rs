//! A broker on a store that the program has open.

use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use pyo3::prelude::*;
use stowlog_broker::{Config, Error};
use tokio::sync::oneshot;

use crate::convert::{InvalidError, raise};
use crate::owned::Owned;

/// Dropping the sender stops the thread.
type Running = (oneshot::Sender<()>, JoinHandle<Result<(), Error>>);

#[pyclass(frozen)]
pub struct Server {
    #[pyo3(get)]
    stomp: String,
    #[pyo3(get)]
    http: Option<String>,
    running: Owned<Mutex<Option<Running>>>,
}

pub fn raise_from_broker(error: Error) -> PyErr {
    match error {
        Error::Store(error) => raise(error),
        Error::Listen { address, cause, .. } => {
            std::io::Error::new(cause.kind(), format!("cannot listen on {address}: {cause}")).into()
        }
        Error::System(cause) => cause.into(),
        error => InvalidError::new_err(error.to_string()),
    }
}

impl Server {
    pub fn start(store: stowlog::Store, config: Config) -> Result<Self, Error> {
        store.health()?;
        let (server, (stop, stopped)) =
            (stowlog_broker::Server::on_store(store, config)?, oneshot::channel());
        let (stomp, http) =
            (server.address().to_string(), server.http_address().map(|http| http.to_string()));
        let thread = thread::Builder::new().name("stowlog-server".into()).spawn(|| server.run_until(stopped));
        Ok(Self {
            stomp,
            http,
            running: Owned::new(Mutex::new(Some((stop, thread.map_err(Error::System)?)))),
        })
    }
}

#[pymethods]
impl Server {
    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        let Some((stop, thread)) = self.running.get()?.lock().take() else { return Ok(()) };
        drop(stop);
        py.detach(|| thread.join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .map_err(raise_from_broker)
    }
}
