//! The health check, the metrics, the operators' API and the console. `docs/http.md` describes them.
//!
//! They have threads of their own, so that they neither hold up STOMP nor wait for it.

mod api;
mod app;
mod assets;
mod body;
mod caller;
mod guard;
mod health;
mod listener;
mod problem;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use crate::shared::Shared;
use crate::{Config, Error};

/// Serves HTTP until it is dropped.
pub(crate) struct Http(Option<Runtime>, pub SocketAddr);

impl Http {
    pub fn start(
        shared: &Arc<Shared>,
        config: &Config,
        bind: impl FnOnce(&Runtime) -> Result<TcpListener, Error>,
    ) -> Result<Self, Error> {
        let runtime =
            Builder::new_multi_thread().worker_threads(1).thread_name("stowlog-http").enable_all().build();
        let runtime = runtime.map_err(Error::System)?;
        let listener = bind(&runtime)?;
        let scheme = if shared.settings().tls.is_some() { "https" } else { "http" };
        let address = listener.local_addr().map_err(Error::System)?;
        let url = format!("{scheme}://{address}/");
        tracing::info!(%url, "serving the console");
        runtime.spawn(listener::serve(listener, shared.clone(), router(shared, config)));
        Ok(Self(Some(runtime), address))
    }
}

impl Drop for Http {
    fn drop(&mut self) {
        // A long move or backup must not delay stopping. Closing the store ends it.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

fn router(shared: &Arc<Shared>, config: &Config) -> Router {
    api::routes()
        .fallback_service(get(assets::asset))
        .layer(from_fn_with_state(body::budget(), body::read))
        .layer(from_fn_with_state(app::App::new(shared.clone(), config), caller::log_in))
        // These come after the layer that asks for a password. A load balancer's probe has none, and nor has
        // the page that says that a login failed.
        .route("/style.css", get(assets::asset))
        .route("/icon.svg", get(assets::asset))
        .route("/healthz", get(health::check).with_state(health::Probe::new(shared.hub.store.clone())))
        .layer(from_fn_with_state(Arc::new(guard::Hosts::new(config)), guard::guard))
}
